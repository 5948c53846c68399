// SPDX-License-Identifier: BSD-2-Clause
#include "gpu/direct.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/cache.h"
#include "clock.h"
#include "log.h"
#include "verbs/loopback.h"

/* The last cache line is for the bytes that fetch() and flush() move, which may land late. */
enum { BOUNCE_SIZE = 65536, LONGEST_PIECE = BOUNCE_SIZE - IBX_CACHE_LINE };

enum { DOUBT_MS = 300000 };

/* A driver that has dma-bufs finds fault with the descriptor, and any other with the call. */
static bool takes_dmabufs(struct ibv_pd *pd)
{
	int is_disabled = 0;

	fi_param_get_bool(NULL, "hmem_disable_p2p", &is_disabled);
	return !is_disabled && !ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0) && errno != EOPNOTSUPP &&
	       errno != EPROTONOSUPPORT && errno != ENOTTY;
}

struct ibx_direct *ibx_direct_open(const struct ibx_interface *interface, struct ibv_pd *pd)
{
	struct ibx_direct *direct = malloc(sizeof(*direct));

	if (!direct)
		return NULL;
	*direct = (struct ibx_direct){ interface, pd, takes_dmabufs(pd),
				       .lock = PTHREAD_MUTEX_INITIALIZER };
	ibx_list_init(&direct->targets);
	ibx_info(DOMAIN, "device %s %s GPU memory directly", interface->device->name,
		 direct->takes_dmabufs ? "may reach" : "does not reach");
	return direct;
}

void ibx_direct_close(struct ibx_direct *direct)
{
	if (!direct)
		return;
	if (direct->loopback)
		ibx_loopback_close(direct->loopback);
	if (direct->bounce) {
		void *bytes = direct->bounce->addr;

		ibv_dereg_mr(direct->bounce);
		free(bytes);
	}
	free(direct);
}

/* The registration keeps the dma-buf. */
struct ibv_mr *ibx_direct_register(struct ibx_direct *direct,
				   const struct ibx_allocation *allocation, struct ibx_range bytes,
				   uint64_t iova, unsigned int access)
{
	int fd = direct->takes_dmabufs && allocation->driver ?
			 allocation->driver->export(allocation, bytes) :
			 -1;
	struct ibv_mr *mr;

	if (fd < 0)
		return NULL;
	mr = ibv_reg_dmabuf_mr(direct->pd, bytes.start % getpagesize(), bytes.end - bytes.start,
			       iova, fd, access);
	if (!mr)
		ibx_info(MR, "ibv_reg_dmabuf_mr: %s", strerror(errno));
	close(fd);
	return mr;
}

bool ibx_direct_is_in_doubt(const struct ibx_direct *direct)
{
	return ibx_coarse_now() < direct->doubted_until;
}

/* Copying. All of it is under the lock. */

static int open_bounce(struct ibx_direct *direct)
{
	void *bytes = aligned_alloc(getpagesize(), BOUNCE_SIZE);
	int ret = bytes ? ibx_register(direct->pd, bytes, BOUNCE_SIZE, (uintptr_t)bytes,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
					       IBV_ACCESS_REMOTE_WRITE,
				       &direct->bounce) :
			  -FI_ENOMEM;

	if (ret)
		free(bytes);
	return ret;
}

static int fail(struct ibx_direct *direct, const char *what)
{
	direct->doubted_until = ibx_coarse_now() + DOUBT_MS;
	return ibx_fail(FI_EIO, EP_DATA, "the device %s", what);
}

static int get_ready(struct ibx_direct *direct)
{
	if (!direct->loopback)
		direct->loopback = ibx_loopback_open(direct->pd, direct->interface->port_number);
	if (!direct->loopback)
		return fail(direct, "cannot connect to itself");
	return direct->bounce ? 0 : open_bounce(direct);
}

/* The GPU's side is the local one, so that its region need give peers no access. */
static int move(struct ibx_direct *direct, struct ibv_sge on_gpu, size_t offset, enum ibx_way way)
{
	struct ibv_send_wr request = {
		.sg_list = &on_gpu,
		.num_sge = 1,
		.opcode = way == IBX_TO_GPU ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)direct->bounce->addr + offset, direct->bounce->rkey },
	};
	struct ibv_wc completion;

	if (ibx_loopback_run(direct->loopback, &request, &completion))
		return 0;
	ibx_loopback_close(direct->loopback);
	direct->loopback = NULL;
	return fail(direct, "did not copy GPU memory");
}

static int fetch(struct ibx_direct *direct, struct ibv_sge on_gpu)
{
	/* A write may be reported before it is in memory. A read of that memory follows it. */
	struct ibv_sge last = { (uintptr_t)direct->bounce->addr + BOUNCE_SIZE - 1, 1,
				direct->bounce->lkey };
	int ret = move(direct, on_gpu, 0, IBX_FROM_GPU);

	return ret ? ret : move(direct, last, 0, IBX_TO_GPU);
}

static int copy_piece(struct ibx_direct *direct, struct ibv_sge on_gpu, void *host,
		      enum ibx_way way)
{
	int ret = get_ready(direct);

	if (ret)
		return ret;
	if (way == IBX_TO_GPU) {
		memcpy(direct->bounce->addr, host, on_gpu.length);
		return move(direct, on_gpu, 0, way);
	}
	ret = fetch(direct, on_gpu);
	memcpy(host, direct->bounce->addr, on_gpu.length);
	return ret;
}

/* To give a GPU any work orders it after the writes too. */
static int flush(struct ibx_direct *direct, const struct ibx_place *place, uintptr_t address)
{
	const struct ibx_gpu_driver *driver =
		direct->spares_driver ? NULL : place->allocation.driver;
	struct ibv_sge first = { address, 1, place->local->lkey };
	int ret = -FI_EIO;
	char byte;

	if (ibx_direct_can_copy(direct) && !(driver && ibx_direct_is_in_doubt(direct)) &&
	    !(ret = get_ready(direct)))
		ret = move(direct, first, LONGEST_PIECE, IBX_FROM_GPU);
	return ret && driver ? driver->copy(&place->allocation, (uintptr_t)&byte, address, 1) : ret;
}

int ibx_direct_flush(struct ibx_direct *direct, const struct ibx_place *place, uintptr_t address)
{
	int ret;

	if (!place->needs_flush)
		return 0;
	pthread_mutex_lock(&direct->lock);
	ret = flush(direct, place, address);
	pthread_mutex_unlock(&direct->lock);
	return ret;
}

int ibx_direct_copy(struct ibx_direct *direct, const struct ibx_place *place, uintptr_t address,
		    void *host, size_t size, enum ibx_way way)
{
	int ret = 0;

	pthread_mutex_lock(&direct->lock);
	for (size_t done = 0, piece; !ret && done < size; done += piece) {
		piece = ibx_min(size - done, LONGEST_PIECE);
		ret = copy_piece(direct,
				 (struct ibv_sge){ address + done, piece, place->local->lkey },
				 (char *)host + done, way);
	}
	pthread_mutex_unlock(&direct->lock);
	return ret || way == IBX_FROM_GPU ? ret : ibx_direct_flush(direct, place, address);
}

/* Targets */

static struct ibx_gpu_target *find_target(struct ibx_direct *direct,
					  const struct ibx_allocation *beside)
{
	IBX_LIST_FOREACH(at, &direct->targets) {
		struct ibx_gpu_target *target =
			ibx_container(at, struct ibx_gpu_target, among_gpus);

		if (target->place->allocation.iface == beside->iface &&
		    target->place->allocation.gpu == beside->gpu)
			return target;
	}
	return NULL;
}

void ibx_direct_add_target(struct ibx_direct *direct, struct ibx_gpu_target *target)
{
	struct ibx_gpu_target *first;

	ibx_list_init(&target->among_gpus);
	ibx_list_init(&target->of_its_gpu);
	pthread_mutex_lock(&direct->lock);
	first = find_target(direct, &target->place->allocation);
	if (first)
		ibx_list_append(&first->of_its_gpu, &target->of_its_gpu);
	else
		ibx_list_append(&direct->targets, &target->among_gpus);
	direct->target_count++;
	pthread_mutex_unlock(&direct->lock);
}

void ibx_direct_remove_target(struct ibx_direct *direct, struct ibx_gpu_target *target)
{
	struct ibx_gpu_target *next;

	pthread_mutex_lock(&direct->lock);
	next = ibx_container(target->of_its_gpu.next, struct ibx_gpu_target, of_its_gpu);
	if (next != target && !ibx_list_is_empty(&target->among_gpus))
		ibx_list_append(&direct->targets, &next->among_gpus);
	ibx_list_remove(&target->among_gpus);
	ibx_list_remove(&target->of_its_gpu);
	direct->target_count--;
	pthread_mutex_unlock(&direct->lock);
}

int ibx_direct_flush_targets(struct ibx_direct *direct)
{
	int ret = 0;

	if (!direct->target_count)
		return 0;
	pthread_mutex_lock(&direct->lock);
	IBX_LIST_FOREACH(at, &direct->targets) {
		const struct ibx_gpu_target *target =
			ibx_container(at, struct ibx_gpu_target, among_gpus);

		if ((ret = flush(direct, target->place, target->address)))
			break;
	}
	pthread_mutex_unlock(&direct->lock);
	return ret;
}
