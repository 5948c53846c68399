/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Route resolution, as a query to a subnet administrator that may be slow, busy or silent. Whether
 * a query will fail is drawn when it begins, so that timing cannot change that.
 */
#include <endian.h>

#include "cm.h"
#include "device.h"
#include "fault.h"
#include "node.h"
#include "segment.h"

/* How many ids are in SV_ID_RESOLVING_ROUTE. */
static uint64_t queries;

void sv_id_set_path(struct sv_id *id)
{
	struct ibv_sa_path_rec *path = &id->path;

	if (sv_settings.profile->iwarp)
		return;
	path->sgid = path->dgid = sv_device_gid();
	path->slid = path->dlid = htobe16(SV_LID);
	path->pkey = SV_PKEY;
	path->mtu = IBV_MTU_4096;
	path->rate = IBV_RATE_100_GBPS;
	path->reversible = 1;
	path->numb_path = 1;
	path->packet_life_time = id->ack_timeout - 1;
	id->cm.route.path_rec = path;
	id->cm.route.num_paths = 1;
}

static void conclude(struct sv_id *id, int status)
{
	if (status) {
		id->state = SV_ID_ADDRESS_RESOLVED;
		sv_id_post(id, RDMA_CM_EVENT_ROUTE_ERROR, status, NULL);
		return;
	}
	sv_id_set_path(id);
	id->state = SV_ID_ROUTE_RESOLVED;
	sv_id_post(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, NULL);
}

void sv_route_answer(struct sv_id *id)
{
	queries--;
	conclude(id, id->route_status);
}

void sv_route_cancel(struct sv_id *id)
{
	if (id->state != SV_ID_RESOLVING_ROUTE)
		return;
	sv_timer_cancel(&id->timer);
	queries--;
}

void sv_routes_forget_all(void)
{
	queries = 0;
}

static void sleep_unlocked(uint64_t delay)
{
	struct timespec left = { delay / SV_SECOND, delay % SV_SECOND };

	sv_device_unlock();
	while (nanosleep(&left, &left))
		;
	sv_device_lock();
}

static void query(struct sv_id *id, int status)
{
	uint64_t delay = sv_settings.resolve_time_ms * SV_MILLISECOND;

	queries++;
	id->state = SV_ID_RESOLVING_ROUTE;
	id->route_status = status;
	if (sv_settings.blocking_routes) {
		sleep_unlocked(delay);
		sv_route_answer(id);
	} else {
		sv_timer_set(&id->timer, delay);
	}
}

static bool is_busy(void)
{
	return sv_settings.subnet_queries && queries >= sv_settings.subnet_queries;
}

int rdma_resolve_route(struct rdma_cm_id *cm, int timeout_ms)
{
	struct sv_id *id = sv_id(cm);
	int status;

	if (sv_id_enter(id, __func__))
		return -1;
	if (id->state != SV_ID_ADDRESS_RESOLVED)
		return sv_id_leave(sv_id_refuse(id, __func__));
	status = sv_fault(SV_FAIL_ROUTE, __func__) ? -ETIMEDOUT : 0;
	if (is_busy())
		conclude(id, status ? status : -EBUSY);
	else if (sv_settings.resolve_time_ms)
		query(id, status);
	else
		conclude(id, status);
	return sv_id_leave_and_wait(id, 0);
}
