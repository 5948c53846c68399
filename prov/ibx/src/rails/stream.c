// SPDX-License-Identifier: BSD-2-Clause
#include "rails/stream.h"

#include <stdlib.h>

#include "link/send.h"

enum {
	/* Acknowledgements of packets take no credit, so there can be more frames than that. */
	MOST_FRAMES = 4 * IBX_BOND_WINDOW,
	MOST_COPIES = 2 * MOST_FRAMES,
	LARGEST_PAYLOAD =
		sizeof(struct ibx_header) + sizeof(struct ibx_wire_push) + IBX_RDM_EAGER_SIZE,
	/* Before frames that a member has sent, and nobody has acknowledged, are sent again. */
	PATIENT_SWEEPS = 2,
};

struct ibx_frame {
	struct ibx_list list;
	struct ibx_chore chore;
	/* One for the stream, and one for each copy that a member has. */
	unsigned int references;
	size_t size;
	struct ibx_frame_header header;
	char payload[];
};

struct copy {
	struct ibx_errand errand;
	struct ibx_frame *frame;
};

static void put(struct ibx_frame *frame)
{
	if (!--frame->references)
		free(frame);
}

static void end_copy(struct ibx_errand *errand)
{
	struct ibx_frame *frame = ((struct copy *)errand)->frame;

	if (errand->lane->bond->stream.in_flight-- == MOST_COPIES)
		ibx_bond_wake(errand->lane->bond);
	if (errand->error)
		ibx_lane_fail(errand->lane, errand->error, errand->status);
	put(frame);
	free(errand);
}

/* Gives the lane the frames from `next` on. Returns the first for which there was no room. */
static struct ibx_list *post_from(struct ibx_lane *lane, struct ibx_list *next)
{
	struct ibx_stream *stream = &lane->bond->stream;
	struct copy *copy;

	for (; next != &stream->frames && stream->in_flight < MOST_COPIES &&
	       (copy = malloc(sizeof(*copy)));
	     next = next->next) {
		struct ibx_frame *frame = copy->frame = (struct ibx_frame *)next;

		frame->references++;
		stream->in_flight++;
		ibx_errand_send(&copy->errand, lane, end_copy, &frame->header,
				sizeof(frame->header) + frame->size, 0);
	}
	return next;
}

/* What finds no memory waits for the next sweep. */
void ibx_stream_post(struct ibx_bond *bond)
{
	bond->stream.next = post_from(bond->current, bond->stream.next);
	ibx_rdm_run_tasks(bond->current->member->ep);
}

void ibx_stream_rewind(struct ibx_bond *bond)
{
	bond->stream.next = bond->stream.frames.next;
	bond->stream.silent_sweeps = 0;
	bond->stream.creditor = bond->current;
}

static int make_room(struct ibx_bond *bond, uint32_t frames)
{
	struct ibx_bonds *bonds = ibx_bonds_of(bond);

	while (bonds->stock_count < frames && (bonds->stock[bonds->stock_count] = malloc(
						       sizeof(struct ibx_frame) + LARGEST_PAYLOAD)))
		bonds->stock_count++;
	return bonds->stock_count < frames || bond->base.error || bond->unseen_failures ||
			       bond->stream.numbered - bond->stream.acked + frames > MOST_FRAMES ?
		       ibx_link_stall(&bond->base) :
		       0;
}

static void *add(struct ibx_bond *bond, struct ibx_frame *frame, enum ibx_frame_kind kind,
		 size_t size, struct ibx_io *io)
{
	struct ibx_stream *stream = &bond->stream;

	*frame = (struct ibx_frame){ .references = 1, size, ibx_frame_header(bond, kind) };
	frame->header.number = stream->numbered++;
	if (stream->creditor == bond->current)
		stream->creditor = NULL;
	ibx_chore_begin(bond, &frame->chore, io);
	ibx_list_append(&stream->frames, &frame->list);
	if (stream->next == &stream->frames)
		stream->next = &frame->list;
	return frame->payload;
}

int ibx_stream_admit(struct ibx_link *link, struct ibx_io *io, uint32_t packets)
{
	struct ibx_bond *bond = (struct ibx_bond *)link;

	if (bond->barriers)
		return ibx_link_stall(link);
	return ibx_link_check_credit(link, packets) ? -FI_EAGAIN : make_room(bond, packets);
}

int ibx_stream_reserve(struct ibx_link *link, struct ibx_io *io, size_t size)
{
	return ibx_stream_admit(link, io, 1);
}

void ibx_stream_send(struct ibx_link *link, struct ibx_io *io, const struct ibx_packet *packet)
{
	struct ibx_bond *bond = (struct ibx_bond *)link;
	struct ibx_bonds *bonds = ibx_bonds_of(bond);
	size_t size = sizeof(packet->header) + packet->head_size + packet->size;
	struct ibx_frame *frame = malloc(sizeof(*frame) + size);
	struct ibx_header *header = add(bond, frame ? frame : bonds->stock[--bonds->stock_count],
					IBX_FRAME_PACKET, size, io);

	*header = packet->header;
	header->ack = ibx_credits_announce(&link->credits);
	ibx_copy(header + 1, packet->head, packet->head_size);
	if (packet->size)
		ibx_segments_read(&io->local, (char *)(header + 1) + packet->head_size,
				  packet->size);
	ibx_stream_post(bond);
}

/* An endpoint that closes does not stay to learn that the current lane is cut. */
static void post_on_other_lanes(struct ibx_bond *bond)
{
	IBX_FOR_LANES(lane, bond)
		if (lane != bond->current && !bond->relays && ibx_link_is_open(ibx_lane_link(lane)))
			post_from(lane, bond->stream.frames.next);
	ibx_bonds_dispatch(ibx_bonds_of(bond));
}

int ibx_stream_send_bare(struct ibx_link *link, uint8_t type, uint8_t flags)
{
	if (make_room((struct ibx_bond *)link, 1))
		return -FI_EAGAIN;
	ibx_stream_send(link, NULL, &(struct ibx_packet){ .header = { type, .flags = flags } });
	if (type == IBX_PACKET_LEAVE)
		post_on_other_lanes((struct ibx_bond *)link);
	return 0;
}

void ibx_stream_add_spoilt(struct ibx_bond *bond, uint64_t tag)
{
	struct ibx_frame *frame = bond->stream.numbered - bond->stream.acked < 2 * MOST_FRAMES ?
					  malloc(sizeof(*frame) + sizeof(tag)) :
					  NULL;

	if (frame)
		memcpy(add(bond, frame, IBX_FRAME_SPOILT, sizeof(tag), NULL), &tag, sizeof(tag));
	else
		ibx_link_fail(&bond->base, FI_ENOMEM);
	ibx_bond_wake(bond);
}

static void drop_first(struct ibx_stream *stream)
{
	struct ibx_list *first = ibx_list_pop(&stream->frames);

	if (stream->next == first)
		stream->next = stream->frames.next;
	stream->acked++;
	put((struct ibx_frame *)first);
}

/* Lanes overtake each other, so it may be older than the last. */
void ibx_stream_hear_ack(struct ibx_bond *bond, uint32_t ack)
{
	struct ibx_stream *stream = &bond->stream;

	if ((int32_t)(ack - stream->acked) <= 0)
		return;
	if (ack - stream->acked > stream->numbered - stream->acked) {
		ibx_link_protocol_error(&bond->base, "a receipt for more frames than we sent");
		return;
	}
	while (stream->acked != ack) {
		ibx_chore_end(bond, &((struct ibx_frame *)stream->frames.next)->chore, 0);
		drop_first(stream);
	}
	stream->silent_sweeps = 0;
}

/* On the lane that the frames came by: the peer may know before us that ours is cut. */
void ibx_stream_acknowledge(struct ibx_bond *bond)
{
	if (bond->stream.creditor && bond->stream.creditor->state != IBX_LANE_DOWN)
		ibx_lane_remind(bond->stream.creditor, IBX_FRAME_RECEIPT, NULL, 0);
}

/*
 * A member's link may end with frames that its device had taken, and no error says so. While a
 * probe lasts, the peer is only busy.
 */
void ibx_stream_sweep(struct ibx_bond *bond)
{
	struct ibx_stream *stream = &bond->stream;

	ibx_stream_acknowledge(bond);
	if (!ibx_list_is_empty(&stream->frames) && !stream->in_flight &&
	    !ibx_lane_is_probing(bond->current) && ++stream->silent_sweeps > PATIENT_SWEEPS)
		ibx_stream_rewind(bond);
}

void ibx_stream_close(struct ibx_bond *bond)
{
	while (!ibx_list_is_empty(&bond->stream.frames))
		drop_first(&bond->stream);
}
