// SPDX-License-Identifier: BSD-2-Clause
/*
 * The RDM endpoint, as its files share it. All of it is under the domain's lock.
 *
 * A peer is an address. A link is one connection to a peer, and comes and goes; the requests that
 * have not started wait in the peer. Completion handlers keep accounts and copy data. They post
 * nothing: what has to be sent is queued, and the link's task sends it after the batch.
 *
 * The same structure is a pair of contexts of a scalable endpoint (scalable.c), and with only its
 * matchers and peers in use a shared receive context (shared.c).
 */
#pragma once

#include "core/av.h"
#include "core/shared.h"
#include "core/targets.h"
#include "rdm/buffer.h"
#include "rdm/match.h"
#include "verbs/connection.h"

enum { IBX_LINK_CACHE = 1024, IBX_UNUSED_WINDOWS = 64 };

/* What the bindings and the default flags decide for a small message. */
struct ibx_small_form {
	uint32_t flags, kind;
	unsigned int send_flags;
	/* The fast path takes shorter payloads than this. */
	size_t too_long;
};

struct ibx_rdm {
	struct ibx_endpoint base;
	struct ibx_poller poller;
	struct ibx_engine engine;
	/* Polls until the clock is next read. */
	int polls_left;
	/* Of FI_SEND, FI_READ, FI_WRITE and FI_RECV, those that are not enabled. */
	uint32_t dormant;

	/* By fi_addr_t, as far as view.limit; NULL until first used. */
	struct ibx_peer **peers;
	struct ibx_av_view view;
	/* Every bit set, which makes any source FI_ADDR_UNSPEC, unless receives can be directed. */
	fi_addr_t any_source;

	struct ibx_sq_group group;
	/* Where a packet that goes inline is put together, and the fast path's request for it. */
	struct {
		struct ibx_header header;
		char payload[IBX_INLINE_LIMIT];
	} scratch;
	struct ibv_send_wr small_request;
	struct ibv_sge small_sge[2];
	/* By whether it is tagged, and whether it is an inject. */
	struct ibx_small_form small_forms[2][2];
	/* The link on which FI_MORE holds work back. Until that ends no call takes a fast path. */
	struct ibx_link *chained;
	struct ibx_pool pool;
	struct ibx_op *unused_ops;
	uint32_t next_offer;
	/* See rdm/keys.h. */
	uint32_t unused_window_count;
	struct ibv_mw *unused_windows[IBX_UNUSED_WINDOWS];
	/* By id, and by context the requests that wait in their peers. */
	struct ibx_hash offers, requests;

	struct ibx_matcher tagged, untagged;
	struct ibx_receive *unused_receives;
	/* See posted.c. The flag says that the newest receive was not an unused one. */
	size_t receive_count;
	struct ibx_hash listed_receives;
	struct ibx_list loose_receives;
	bool made_receive;
	/* Added to the flags of every receive, and the whole flags of one posted without any. */
	uint32_t receive_flags, receive_defaults[2];
	size_t min_multi_recv;
	/* A peek has found nothing since a peer was last given a ration. See rdm/hold.h. */
	bool peek_missed;
	/* Peeked messages, by the context that claimed them. */
	struct ibx_hash claims;

	/* NULL where each link has a receive queue of its own. */
	struct ibv_srq *srq;
	struct ibx_slab *inbox;
	/* A chain of the buffers to post again after this batch. */
	struct ibv_recv_wr *spent;
	uint16_t window;
	/*
	 * The last link to end waited in vain for word that it had finished with the shared queue.
	 */
	bool drains_unheard;

	/* Links by queue pair and by stamp; those that lack buffers or credits; those held back. */
	struct ibx_hash links, stamps;
	struct ibx_link *link_cache[IBX_LINK_CACHE];
	/* A link to ourselves has two ends here. This is the one that only answers. */
	struct ibx_link *own_answer;
	struct ibx_list starved, held;
	struct ibx_hash known_peers;
	size_t peer_room;
	/* Peers that wait for their time to be dialled, and those that have been lost. */
	struct ibx_list dialling_later, lost;

	struct ibx_av *av;
	struct ibx_channel channel;
	struct ibx_connection listener;
	union ibx_address name;
	/*
	 * It listens this many ports after its name's, unless it is IBX_RDM_CONTEXT_LIMIT or more.
	 */
	uint8_t context;
	/* NULL, or what it is a context of. It then has a thread domain of its own. */
	struct ibx_scalable *scalable;
	struct ibx_thread_domain queues;
	struct ibx_target target;
	/* The port from which it last dialled. */
	uint16_t origin;
	uint64_t incarnation, next_serial;

	/* In ms: the last look at the channel, and until when every poll looks. */
	int64_t looked_at, attentive_until;

	/* Nothing is reported or delivered any more. */
	bool closing;
	/* For fi_close() to return: why something that was promised did not arrive. */
	int broken_promise;
	uint64_t packets_sent, packets_received;
};

/* What holds the endpoint's receives and unexpected messages: itself, or a shared context. */
static inline struct ibx_rdm *ibx_rdm_receiver(const struct ibx_rdm *ep)
{
	return (struct ibx_rdm *)ep->base.receiver;
}

/* The queue for what peers do. An endpoint that only serves RMA may have none for FI_RECV. */
static inline struct ibx_cq *ibx_rdm_arrivals(const struct ibx_rdm *ep)
{
	return ep->base.rx.cq ? ep->base.rx.cq : ep->base.tx.cq;
}

/* What `dormant` has for FI_TRANSMIT and FI_RECV. */
static inline uint32_t ibx_rdm_calls_in(uint64_t directions)
{
	return (directions & FI_TRANSMIT ? IBX_TX_COUNTED : 0) | (directions & FI_RECV);
}

static inline bool ibx_rdm_listens(const struct ibx_rdm *ep)
{
	return ep->context < IBX_RDM_CONTEXT_LIMIT;
}

/* endpoint.c. Makes an endpoint that has no name yet. */
int ibx_rdm_create(struct ibx_rdm **ep, struct ibx_domain *domain, const struct fi_info *info,
		   void *context);

/* The part of that which a shared receive context has too. */
int ibx_rdm_open_matching(struct ibx_rdm *ep);

/* Undoes either, whatever it returns. That is what fi_close() returns. */
int ibx_rdm_destroy(struct ibx_rdm *ep);

/* Answers fi_control(), where FI_ENABLE is for these directions. */
int ibx_rdm_control(struct ibx_rdm *ep, uint64_t directions, int command, void *arg);
extern struct fi_ops_ep ibx_rdm_ep_ops;

/* close.c. Ends all links, once what their peers are owed has arrived. */
int ibx_rdm_close_links(struct ibx_rdm *ep);

/* The same for FI_TRANSMIT or FI_RECV alone. The other direction goes on working. */
int ibx_rdm_close_direction(struct ibx_rdm *ep, uint64_t direction);

/* Whether the application takes a transmit with these flags for sent, without hearing of it. */
static inline bool ibx_rdm_is_promise(const struct ibx_rdm *ep, uint32_t flags)
{
	return flags & (FI_SEND | FI_WRITE) &&
	       (!(flags & ep->group.owed) || (flags & FI_INJECT && !(flags & FI_MATCH_COMPLETE)));
}

/* shared.c: for an endpoint with a shared receive context, as it is enabled and as it closes. */
int ibx_rdm_join_shared(struct ibx_rdm *ep);
void ibx_rdm_leave_shared(struct ibx_rdm *ep);

/* progress.c */
void ibx_rdm_init_engine(struct ibx_rdm *ep);
void ibx_rdm_progress(struct ibx_rdm *ep);

/* Handles all that the device's queue holds now, and runs no task. */
void ibx_rdm_drain(struct ibx_rdm *ep);

/* A connection is being made: for a while, every poll looks for its events. */
void ibx_rdm_attend(struct ibx_rdm *ep);

/* Each of send.c, receive.c, rma.c and atomic.c fills in its calls. */
void ibx_rdm_set_send_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_receive_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_rma_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_atomic_ops(struct ibx_endpoint *ep);

/* These follow every change to the endpoint's default flags. */
void ibx_rdm_derive_send_forms(struct ibx_rdm *ep);
void ibx_rdm_derive_receive_flags(struct ibx_rdm *ep);

/* Checks that the endpoint is enabled, and that its capabilities include the direction. */
int ibx_rdm_check_call(const struct ibx_rdm *ep, uint64_t direction);

#define IBX_RDM_TX_FLAGS \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA | IBX_NO_ENTRY | \
	 (IBX_LEVEL_FLAGS & ~FI_COMMIT_COMPLETE))
