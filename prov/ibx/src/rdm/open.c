// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/open.h"

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "apart.h"
#include "core/ep_alias.h"
#include "core/extensions.h"
#include "core/gpu.h"
#include "link/rc/transport.h"
#include "link/shm/transport.h"
#include "link/ud/transport.h"
#include "log.h"
#include "rdm/calls.h"
#include "rdm/close.h"
#include "rdm/deferred.h"
#include "rdm/grant.h"
#include "rdm/keyring.h"
#include "rdm/match/unexpected.h"
#include "rdm/move.h"
#include "rdm/option.h"
#include "rdm/progress.h"
#include "rdm/queue.h"
#include "rdm/served.h"
#include "rdm/shared.h"
#include "rdm/transports.h"
#include "settings.h"
#include "unsupported.h"

static int start(struct ibx_rdm *ep, uint64_t directions)
{
	struct ibx_engine *engine = &ep->rc.ticker.engine;
	struct ibx_domain *domain = ep->base.domain;
	int ret = ibx_rc_start(&ep->rc, &ibx_rdm_ticker_ops);

	if (ret)
		return ret;
	if ((ret = ibx_rdm_start_others(ep)) ||
	    (ibx_endpoint_is_target(&ep->base) &&
	     (ret = ibx_target_add(domain, &ep->target, engine))) ||
	    (ret = ibx_endpoint_attach(&ep->base, engine, directions)))
		goto stop;
	/* Listening comes last, since it cannot be undone. */
	if ((ret = ibx_rdm_join_shared(&ep->receiver)) || (ret = ibx_rc_listen(&ep->rc)))
		goto detach;
	ep->base.enabled = true;
	return 0;

detach:
	ibx_rdm_leave_shared(&ep->receiver);
	ibx_endpoint_detach(&ep->base, engine, directions);
stop:
	ibx_target_remove(domain, &ep->target);
	ibx_rdm_stop_others(ep);
	ibx_rc_stop(&ep->rc);
	return ret;
}

static int enable(struct ibx_rdm *ep, uint64_t directions)
{
	int ret;

	if (!(ep->dormant & directions))
		return 0;
	if (!ep->receiver.peers.av)
		return ibx_fail(FI_ENOAV, EP_CTRL, "an RDM endpoint needs a bound address vector");
	if ((ret = ibx_endpoint_check_queues(&ep->base, directions)) ||
	    (ret = ep->base.enabled ?
			   ibx_endpoint_attach(&ep->base, &ep->rc.ticker.engine, directions) :
			   start(ep, directions)))
		return ret;
	ep->dormant &= ~ibx_rdm_calls_in(directions);
	ibx_rdm_gate_peers(ep);
	if (directions & FI_RECV)
		ibx_served_release(ep);
	return 0;
}

/* Follows every change to the bindings or the default flags. */
static void derive_presets(struct ibx_rdm *ep)
{
	ep->owed = ibx_endpoint_owed(&ep->base);
	ibx_rc_derive_presets(&ep->rc);
	ibx_shm_derive_presets(&ep->shm);
	ibx_receiver_derive_flags(&ep->receiver);
}

int ibx_rdm_control(struct ibx_rdm *ep, uint64_t directions, int command, void *arg)
{
	int ret;

	if (command == FI_ENABLE && ep->bonding && !ep->bonds && (ret = ep->bonding->open(ep)))
		return ret;
	ibx_lock(&ep->base.lock);
	ret = command == FI_ENABLE ? enable(ep, directions) :
				     ibx_endpoint_control(&ep->base, command, arg);
	if (ret == -FI_ENOMEM && command == FI_ENABLE && ibx_cache_yield())
		ret = enable(ep, directions);
	derive_presets(ep);
	ibx_unlock(&ep->base.lock);
	if (ep->bonds && !ep->base.enabled)
		ep->bonding->close(ep);
	return ret;
}

int ibx_rdm_enable_hidden(struct ibx_rdm *ep)
{
	int ret;

	IBX_HOLD(&ep->base.lock);
	ep->base.is_hidden = true;
	ibx_endpoint_unbind(&ep->base, FI_TRANSMIT | FI_RECV);
	ret = start(ep, 0);
	if (ret)
		return ret;
	ep->dormant = 0;
	ibx_rdm_gate_peers(ep);
	derive_presets(ep);
	return 0;
}

static int endpoint_control(struct fid *fid, int command, void *arg)
{
	return ibx_rdm_control((struct ibx_rdm *)fid, FI_TRANSMIT | FI_RECV, command, arg);
}

static int stop(struct ibx_rdm *ep)
{
	const struct fi_ibx_statistics *statistics = &ep->base.statistics;
	uint64_t attached = ~ep->dormant & (FI_TRANSMIT | FI_RECV);
	int ret;

	if (attached)
		ibx_endpoint_detach(&ep->base, &ep->rc.ticker.engine, attached);
	ibx_deferrals_drop(ep, FI_TRANSMIT | FI_RECV, true);
	/* Nothing is reported any more, but the buffers of a shared receive context. */
	ibx_endpoint_unbind(&ep->base, FI_TRANSMIT);
	ep->dormant |= IBX_TX_COUNTED;
	ep->receiver.is_closing = true;
	ibx_target_remove(ep->base.domain, &ep->target);
	ibx_shm_stop_listening(&ep->shm);
	ibx_rc_stop_listening(&ep->rc);
	ret = ibx_rdm_close_links(ep);
	ibx_messages_free(&ep->base);
	ibx_served_release(ep);
	ibx_receives_free(&ep->receiver);
	ibx_deferrals_drop(ep, FI_TRANSMIT | FI_RECV, false);
	ibx_rdm_leave_shared(&ep->receiver);
	ibx_info(EP_CTRL,
		 "RDM endpoint closed: %" PRIu64 " packets sent, %" PRIu64 " received, %" PRIu64
		 " RMA requests; %" PRIu64 " of those sent went through shared memory, %" PRIu64
		 " over UD",
		 ep->rc.transport.packets_sent + ep->ud.transport.packets_sent +
			 ep->shm.transport.packets_sent,
		 ep->rc.transport.packets_received + ep->ud.transport.packets_received +
			 ep->shm.transport.packets_received,
		 statistics->reads.count + statistics->writes.count, ep->shm.transport.packets_sent,
		 ep->ud.transport.packets_sent);
	ibx_rdm_stop_others(ep);
	ibx_rc_stop(&ep->rc);
	ibx_cache_flush(ep->base.domain->pd);
	return ret;
}

int ibx_rdm_destroy(struct ibx_rdm *ep)
{
	int ret;

	ibx_grants_stop(ep);
	ibx_lock(&ep->base.lock);
	ret = ep->base.enabled ? stop(ep) : 0;
	ibx_receiver_close(&ep->receiver);
	ibx_shared_leave(&ep->base);
	ibx_unlock(&ep->base.lock);
	if (ep->bonds)
		ep->bonding->close(ep);
	ibx_ops_free(ep);
	ibx_connection_close(&ep->ud.listener);
	ibx_rc_close(&ep->rc);
	ibx_keyring_close(&ep->keyring);
	ibx_hash_close(&ep->grants);
	ibx_hash_close(&ep->offers);
	ibx_hash_close(&ep->requests);
	ibx_endpoint_release(&ep->base);
	free(ep);
	return ret;
}

static int endpoint_close(struct fid *fid)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	int ret = ibx_endpoint_check_aliases(&ep->base);

	return ret ? ret : ibx_rdm_destroy(ep);
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	int ret;

	if (!ep->base.enabled)
		return ibx_peers_bind(&ep->receiver.peers, fid, other, flags);
	ibx_endpoint_join(&ep->base, other);
	ibx_lock(&ep->base.lock);
	ret = ibx_endpoint_bind_late(&ep->base, &ibx_rdm_carrier(ep)->rc.ticker.engine, other,
				     flags);
	derive_presets(ep);
	ibx_unlock(&ep->base.lock);
	return ret;
}

/* An operation that is matched or under way is not found, and ends as it would have. */
static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (!context)
		return ibx_fail(FI_EINVAL, EP_DATA, "fi_cancel needs an operation's context");
	ibx_lock(&ep->base.lock);
	if (ep->base.enabled && !ibx_deferral_cancel(ep, context) &&
	    !ibx_receive_cancel(&ep->base, context))
		ibx_request_cancel(ep, context);
	ibx_unlock(&ep->base.lock);
	return 0;
}

static int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (!ibx_is_shm_option(level, name))
		return ibx_receiver_getopt(fid, level, name, value, size);
	return ibx_shm_option_get(((struct ibx_rdm *)fid)->permits_shm, value, size);
}

static int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (!ibx_is_shm_option(level, name))
		return ibx_receiver_setopt(fid, level, name, value, size);
	return ibx_shm_option_set(&ep->permits_shm, ep->base.enabled, value, size);
}

static int cm_setname(struct fid *fid, void *name, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	union ibx_address address;
	int ret;

	if (ep->base.enabled || ep->scalable)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
				"the endpoint's address is already in use");
	ret = ibx_endpoint_listening_address(ep->base.domain, name, size, &address);
	return ret ? ret : ibx_rdm_take_port(ep, &address);
}

union ibx_address ibx_rdm_name(struct ibx_rdm *ep)
{
	IBX_HOLD(&ep->base.lock);
	return ibx_address_with_hint(&ep->rc.transport.name, ep->rc.transport.hint);
}

static int cm_getname(struct fid *fid, void *name, size_t *size)
{
	union ibx_address own = ibx_rdm_name(ibx_rdm_carrier((struct ibx_rdm *)fid));

	return ibx_address_get(&own, name, size);
}

static int open_ops(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	if (!name || !ops || strcmp(name, IBX_MOVE_OPS) != 0)
		return ibx_open_statistics(fid, name, flags, ops, context);
	*ops = &ibx_move_ops;
	return 0;
}

struct fi_ops ibx_rdm_fid_ops =
	IBX_EXTENDED_FID_OPS(endpoint_close, endpoint_bind, endpoint_control, open_ops);
static struct fi_ops_ep ep_ops = IBX_EP_OPS(endpoint_cancel, endpoint_getopt, endpoint_setopt);
static struct fi_ops_cm cm_ops = IBX_NAME_OPS(cm_setname, cm_getname);

static int open_parts(struct ibx_rdm *ep)
{
	int ret;

	ep->base.fid.ops = &ep_ops;
	ep->base.fid.cm = &cm_ops;
	ibx_rdm_set_send_ops(&ep->base);
	ibx_rdm_set_receive_ops(&ep->base);
	ibx_rdm_set_rma_ops(&ep->base);
	ibx_rdm_set_atomic_ops(&ep->base);
	if (ep->base.caps & FI_TRIGGER)
		ibx_deferrals_open(ep);
	ibx_guard_calls(&ep->base);
	ep->dormant = ibx_rdm_calls_in(FI_TRANSMIT | FI_RECV);
	ep->next_dial = IBX_NEVER;
	ep->permits_shm = ibx_settings_allow(IBX_TRANSPORT_SHM);
	ibx_shm_init(&ep->shm, &ep->base);
	ibx_ud_init(&ep->ud, &ep->base);
	ep->cap.limit = ibx_settings.connections;
	ibx_list_init(&ep->cap.waiting);
	ibx_list_init(&ep->held);
	ibx_list_init(&ep->dialling_later);
	ibx_list_init(&ep->lost);
	ibx_list_init(&ep->early.entries);
	if ((ret = ibx_receiver_open(&ep->receiver, &ibx_rdm_peer_ops)) ||
	    (ret = ibx_hash_open(&ep->offers, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->requests, IBX_HASH_SMALL)) ||
	    (ret = ibx_rc_open(&ep->rc, &ep->base)) ||
	    (ep->base.domain->has_chosen_keys &&
	     ((ret = ibx_keyring_open(&ep->keyring)) || (ret = ibx_grants_start(ep)))))
		return ret;
	ep->base.resident.key = ep->rc.transport.incarnation;
	return 0;
}

int ibx_rdm_create(struct ibx_rdm **created, struct ibx_domain *domain, const struct fi_info *info,
		   void *context)
{
	struct ibx_rdm *ep = ibx_allocate_apart(sizeof(*ep));
	int ret = ep ? ibx_endpoint_init(&ep->base, domain, info, &ibx_rdm_fid_ops, context) :
		       -FI_ENOMEM;

	if (ret)
		free(ep);
	else if ((ret = open_parts(ep)))
		ibx_rdm_destroy(ep);
	else
		*created = ep;
	return ret;
}

int ibx_rdm_open_named(struct ibx_rdm **ep, struct ibx_domain *domain, const struct fi_info *info,
		       void *context)
{
	int ret = ibx_rdm_create(ep, domain, info, context);

	if (!ret && (ret = cm_setname(&(*ep)->base.fid.fid, info->src_addr, info->src_addrlen)))
		ibx_rdm_destroy(*ep);
	return ret;
}
