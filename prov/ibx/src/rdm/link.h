// SPDX-License-Identifier: BSD-2-Clause
/*
 * A link: one RC connection to a peer.
 *
 * Its work ends with it and is never replayed. The structure stays until the last unexpected
 * message from it is gone. The send queue's window doubles as the gate of the fast path, and is
 * shut whenever a new request may not go straight out.
 */
#pragma once

#include "rdm/op.h"
#include "rdm/peer.h"

enum ibx_link_state {
	IBX_LINK_DIALLING,
	/* Accepted. On iWARP the dialling side has to send first, so everywhere it does. */
	IBX_LINK_ACCEPTED,
	IBX_LINK_READY,
	IBX_LINK_ENDED,
};

/* What a work request's context is, beyond an application's own. */
enum {
	IBX_WORK_OP = IBX_WORK_OPERATION + 1,
	IBX_WORK_BUFFER,
	IBX_WORK_BURST,
	/* The pin of a piece, of which this is the last request. See rdm/pins.h. */
	IBX_WORK_PIECE,
};

/* In the flags of work that takes a credit. A message's own FI_SEND says the same. */
#define IBX_WORK_COUNTED (1U << 0)

enum {
	/* With inline data at its limit, this many cost the driver's queue nothing more. */
	IBX_LINK_SGE_LIMIT = 4,
	IBX_NOTHING_PLAIN = 1 << 16,
};

struct ibx_link {
	struct ibx_hash_node by_qp;
	/* The second is peer->sender. */
	struct ibx_peer *peer, *sender;
	struct ibx_rdm *ep;
	struct ibx_send_queue sq;

	/* Counted packets: how many more may be sent, and how many have been acknowledged. */
	uint64_t credits, acked;
	/* How many had been sent when credit last ran out, and with room.c's last PING. */
	uint64_t stalled_at, asked_at;
	/* An operation has had room reserved for all its requests, and is posting them. */
	bool admitted;
	/*
	 * A fence is waiting, for this many packets and slots. It outlasts a call that is refused.
	 */
	bool fencing;
	uint64_t fence_packets, fence_slots;
	/* The `ack` to send, in its low 16 bits; the one last sent; and the one last received. */
	uint64_t our_ack;
	uint16_t announced, their_ack;
	uint16_t window;
	/* The type and flags with which a packet may take the fast path, or IBX_NOTHING_PLAIN. */
	uint32_t plain;
	/* Counted packets that may arrive before the next look at acknowledging them. */
	int patience;
	bool ack_due;
	/* Work is waiting for an acknowledgement or a completion of this link's. */
	bool stalled;
	enum ibx_link_state state;

	/* The buffers of unsignaled packets, which the next burst that is signaled takes over. */
	struct ibx_buffer *quiet_buffers;
	uint32_t quiet_count;

	struct ibx_list replies;
	/*
	 * Operations that wait for the peer: for its acknowledgement, and for each kind of answer.
	 */
	struct ibx_list unacked, offers, pulls, atomics;
	/* Requests that have started and not ended, those that are atomics, and results queued. */
	size_t active;
	unsigned int atomics_out, atomics_in;
	/* Work of the kind IBX_WORK_PIECE. */
	unsigned int pieces_out;
	/* The pushed message that is coming in: into a receive, or unexpected. */
	struct ibx_op *arriving;
	struct ibx_message *arriving_early;
	/* Unexpected messages of which some is still at the sender, and those of them that are
	 * offers. */
	size_t incomplete;
	struct ibx_list kept_offers;
	/* How we hold the peer back: see rdm/hold.h. */
	struct {
		/* What it has added to our load since it was last told to. */
		unsigned int started;
		/* It understands IBX_PACKET_OFFERS_ONLY, and has been sent one. */
		bool takes_rations, rationed;
		/* What is left of its ration, in bytes. */
		size_t ration;
		/* Since when none of its messages has been taken, or 0 if we have yet to look. */
		int64_t stuck_since;
	} hold;
	/* The peer has sent us an IBX_PACKET_OFFERS_ONLY. */
	bool offers_only;
	/* Packets that wait for memory, chained in their buffers. */
	struct ibx_buffer *first_parked, *last_parked;

	/* Its peer has left the address vector; each side has said that it would close. */
	bool retiring, asks_again, bye_sent, bye_received, owes_stay;
	/* The peer's endpoint has closed; ours has told it so. */
	bool peer_left, left;
	/* Ours is closing, and needs credit before it can leave; it has settled its offers. */
	bool lingers, fills;
	/* An operation of the peer's waits for our next `ack`. */
	bool ack_awaited;
	/* The send queue's head after the last packet that such an operation waits for. */
	uint64_t answered;
	/* The offers of messages that were injected, and so taken for sent. */
	size_t injected_offers;
	/* A packet could not be processed, so none after it may be. */
	bool deaf;
	/* Why it ended. */
	int error;
	/* The peer's device refused a request, and so has executed none that came after it. */
	bool refused;
	/* The peer counts our reads and writes, and has to be told of each. */
	bool notifies;
	/* The counts at the last sweep, and for how many ms nothing has been added to them. */
	uint64_t swept_tail, swept_ack, silence;

	size_t users;
	struct ibx_list starved, held;
	/*
	 * Its receive buffers, where the endpoint has no shared queue, and how many it has kept
	 * back.
	 */
	struct ibx_slab *inbox;
	uint32_t unposted;
	struct ibx_qp_events events;
	/* Its key is the stamp that the peer puts on its packets. */
	struct ibx_hash_node by_stamp;
	uint32_t their_stamp;
	struct ibx_connection connection;
	uint64_t peer_incarnation, peer_serial;
};

/* link.c */

/* Takes over connection's identifier. The link starts with one user, and is nobody's yet. */
int ibx_link_create(struct ibx_link **link, struct ibx_rdm *ep, struct ibx_peer *peer,
		    struct ibx_connection *connection);
void ibx_link_put(struct ibx_link *link);
void ibx_link_make_ready(struct ibx_link *link);

/* Has the link's task end it. Safe in a completion handler. */
void ibx_link_break(struct ibx_link *link, int error);

/* The same, and drops every further packet; the second because the peer sent `what`. */
void ibx_link_abandon(struct ibx_link *link, int error);
void ibx_link_disbelieve(struct ibx_link *link, const char *what);

/* Ends it now, and all its work. The link may be gone on return. Not in a completion handler. */
void ibx_link_end(struct ibx_link *link, int error);

/* For a transmit that has failed, in case that nobody hears of it but through fi_close(). */
void ibx_link_note_loss(struct ibx_link *link, uint32_t flags, int error);

/* Closes it by agreement, once neither side has anything under way. */
void ibx_link_retire(struct ibx_link *link);
void ibx_link_hear_bye(struct ibx_link *link, bool agreed);

/* Probes a silent link: at once if something depends on it, and otherwise after the peer timeout.
 */
void ibx_link_sweep(struct ibx_link *link);

static inline struct ibx_link *ibx_link_by_qp(struct ibx_hash_node *node)
{
	return (struct ibx_link *)node;
}

/* connect.c */
int ibx_rdm_bind(struct ibx_rdm *ep, const union ibx_address *listening);
int ibx_rdm_listen(struct ibx_rdm *ep);

/* Has the next progress dial, for a caller that must not start a link itself. */
void ibx_peer_dial_later(struct ibx_rdm *ep, struct ibx_peer *peer);

/* Starts a link to the peer, now or after its back-off. If that fails, so do its requests. */
void ibx_peer_dial(struct ibx_rdm *ep, struct ibx_peer *peer);

/* Dials the peers that were lost and that receives name, to learn whether they are still gone. */
void ibx_rdm_dial_lost(struct ibx_rdm *ep);

/* Dials the peers whose time has come. Returns the next such time. */
int64_t ibx_rdm_dial_due(struct ibx_rdm *ep, int64_t now);

static inline struct ibx_link *ibx_link_of(struct ibx_send_queue *sq)
{
	return ibx_container(sq, struct ibx_link, sq);
}

/* By the type of a message's first packet. */
static inline struct fi_ibx_traffic *ibx_traffic_of(struct fi_ibx_messages *messages, uint8_t type)
{
	if (type == IBX_PACKET_MESSAGE)
		return &messages->eager;
	return type == IBX_PACKET_PUSH ? &messages->pushed : &messages->rendezvous;
}

static inline uint64_t ibx_link_sent(const struct ibx_link *link)
{
	return link->acked + link->window - link->credits;
}

/* What ends the work that the device flushed, or was never given. */
static inline int ibx_link_unsent_error(const struct ibx_link *link)
{
	return link->refused ? FI_ECONNABORTED : link->error;
}

static inline void ibx_link_schedule(struct ibx_link *link)
{
	if (link->state != IBX_LINK_ENDED)
		ibx_poller_defer(&link->ep->poller, &link->sq.task);
}

IBX_INLINE void ibx_link_unstall(struct ibx_link *link)
{
	if (unlikely(link->stalled))
		ibx_link_schedule(link);
}

/* The link on which a request may go straight out, or NULL. */
IBX_INLINE struct ibx_link *ibx_link_at(const struct ibx_rdm *ep, fi_addr_t index)
{
	struct ibx_peer *peer = ibx_peer_at(ep, index);

	return likely(peer) ? peer->link : NULL;
}
