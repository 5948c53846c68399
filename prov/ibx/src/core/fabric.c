// SPDX-License-Identifier: BSD-2-Clause
#include "core/fabric.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/counter.h"
#include "core/cq.h"
#include "core/domain.h"
#include "core/eq.h"
#include "log.h"
#include "unsupported.h"

static void progress_connections(struct ibx_engine *engine)
{
	struct ibx_fabric *fabric = ibx_container(engine, struct ibx_fabric, connections);

	ibx_lock(&fabric->lock);
	ibx_background_note_look(engine);
	if (fabric->alarm.time != IBX_NEVER)
		ibx_alarm_take(&fabric->alarm, ibx_now());
	ibx_alarm_set(&fabric->alarm, ibx_channel_progress(&fabric->channel));
	ibx_unlock(&fabric->lock);
}

static int arm_connections(struct ibx_engine *engine)
{
	progress_connections(engine);
	return 0;
}

static int try_one(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return ibx_cq_trywait((struct ibx_cq *)fid);
	case FI_CLASS_CNTR:
		return ibx_counter_trywait((struct ibx_counter *)fid);
	case FI_CLASS_EQ:
		return ibx_eq_trywait((struct ibx_eq *)fid);
	default:
		return ibx_fail(FI_EINVAL, FABRIC, "fi_trywait takes only queues and counters");
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int ret = 0;

	for (int i = 0; i < count && !ret; i++)
		ret = try_one(fids[i]);
	return ret;
}

static void close_handle(struct ibx_hash_node *handle, void *unused)
{
	fi_close((struct fid *)(uintptr_t)handle->key);
}

static void destroy(struct ibx_fabric *fabric)
{
	ibx_hash_close(&fabric->handles);
	ibx_hash_close(&fabric->requests);
	ibx_channel_close(&fabric->channel);
	ibx_lock_destroy(&fabric->lock);
	free(fabric);
}

static int fabric_close(struct fid *fid)
{
	struct ibx_fabric *fabric = (struct ibx_fabric *)fid;
	int ret = ibx_check_unused(fabric->users, "fabric");

	if (ret)
		return ret;
	ibx_opened_remove(&fabric->opened);
	ibx_hash_visit(&fabric->handles, close_handle, NULL);
	ibx_alarm_close(&fabric->alarm);
	destroy(fabric);
	return 0;
}

static int fabric_domain2(struct fid_fabric *fabric, struct fi_info *info,
			  struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : ibx_domain_open(fabric, info, domain, context);
}

static struct fi_ops fid_ops = IBX_FID_OPS(fabric_close, IBX_ENOSYS, IBX_ENOSYS);

int ibx_fabric_open(const struct ibx_transports *transports, const char *name,
		    struct fid_fabric **opened, void *context)
{
	struct ibx_fabric *fabric = calloc(1, sizeof(*fabric));
	int ret;

	if (!fabric)
		return -FI_ENOMEM;
	if ((ret = ibx_lock_init(&fabric->lock, IBX_LOCK_RECURSIVE)) ||
	    (ret = ibx_hash_open(&fabric->handles, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&fabric->requests, IBX_HASH_SMALL)) ||
	    (ret = ibx_channel_open(&fabric->channel)) || (ret = ibx_alarm_open(&fabric->alarm))) {
		destroy(fabric);
		return ret;
	}
	fabric->ops = (struct fi_ops_fabric){
		.size = sizeof(fabric->ops),
		.domain = ibx_domain_open,
		.passive_ep = transports->passive_endpoint,
		.eq_open = ibx_eq_open,
		.wait_open = IBX_ENOSYS,
		.trywait = fabric_trywait,
		.domain2 = fabric_domain2,
	};
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fid_ops };
	fabric->fid.ops = &fabric->ops;
	fabric->transports = transports;
	fabric->connections =
		(struct ibx_engine){ progress_connections, arm_connections, &fabric->lock, 2,
				     .fds = { fabric->channel.events->fd, fabric->alarm.fd } };
	snprintf(fabric->name, sizeof(fabric->name), "%s", name ? name : "");
	fabric->opened = (struct ibx_opened){ .fid = &fabric->fid.fid, .name = fabric->name };
	ibx_opened_add(&fabric->opened);
	*opened = &fabric->fid;
	return 0;
}
