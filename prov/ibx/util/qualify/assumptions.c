// SPDX-License-Identifier: BSD-2-Clause
/* What the source of a driver does not show, tried on plain verbs. */
#include "keys.h"
#include "peer.h"
#include "transfer.h"
#include "trials.h"
#include "verbs_link.h"
#include "waiting.h"

enum { WORD = sizeof(uint64_t) };

static bool transfer_size(struct work work, uint32_t size)
{
	work = work_of_size(work, size);
	return transfer(&work);
}

bool try_word(struct work work, json_t *entry)
{
	return transfer_size(work, WORD);
}

/* iWARP completes a write before the peer has judged it, so a read has to follow. */
bool try_empty_write(struct work work, json_t *entry)
{
	return link_post_to(&work, (struct target){ 0 }) && link_wait(0) && read_word(ARENA_START);
}

bool try_empty_read(struct work work, json_t *entry)
{
	return transfer_size(work, 0);
}

bool try_inline(struct work work, json_t *entry)
{
	json_object_set_new(entry, "bytes", json_integer(plain.inline_size));
	if (plain.inline_size < tested.plan.inline_size)
		return fail("ibx counts on %u bytes, and %u are granted", tested.plan.inline_size,
			    plain.inline_size);
	return transfer_size(work, 1) && transfer_size(work, plain.inline_size);
}

bool try_opcodes(struct work work, json_t *entry)
{
	struct work send = { .operation = OP_SEND, .flags = work.flags };

	return transfer_size(work, WORD) && transfer_size(send, WORD);
}

static bool borrow(enum loan loan, struct target *lent)
{
	struct answer answer;

	if (!peer_ask((struct order){ .command = ORDER_LEND, .loan = loan }, &answer))
		return false;
	*lent = answer.target;
	return true;
}

static struct work word_at(enum operation operation, uint32_t offset)
{
	struct work work = work_of_size((struct work){ .operation = operation }, WORD);

	work.offset = LENT_OFFSET + offset;
	return work;
}

static bool is_reached(struct target lent, enum operation operation, uint32_t offset)
{
	struct target arena_target = tested.peer.target;
	struct work work = word_at(operation, offset);
	bool reached;

	tested.peer.target = lent;
	reached = transfer(&work);
	tested.peer.target = arena_target;
	return reached;
}

/* On iWARP a refusal only ends the connection, and Soft-iWARP may lose what is posted meanwhile. */
static bool has_connection_ended(void)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	return plain.id->verbs->device->transport_type == IBV_TRANSPORT_IWARP &&
	       !ibv_query_qp(plain.id->qp, &attr, IBV_QP_STATE, &unused) &&
	       attr.qp_state != IBV_QPS_RTS;
}

/* The word lies in the guard of an empty transfer, so the peer verifies that it has not changed. */
static bool is_refused(struct target lent, uint32_t offset)
{
	struct work write = word_at(OP_WRITE, offset), nothing = write;

	nothing.size = 0;
	nothing.flags = DELIVERED;
	lent.address += write.offset;
	arena_fill(&write);
	if (!peer_do(ORDER_EXPECT, &nothing) || !link_post_to(&write, lent))
		return false;
	if (read_word(ARENA_START))
		return fail("the write was not refused");
	if (has_connection_ended())
		return peer_do(ORDER_VERIFY, &nothing);
	/* Some drivers refuse the read's post, before the write's error has been polled. */
	if (!tested.failures && link_wait(0))
		return fail("the write completed, and no read could follow it");
	return tested.failures && peer_do(ORDER_VERIFY, &nothing);
}

bool try_iova_zero(struct work work, json_t *entry)
{
	struct target lent;

	return borrow(LOAN_REGION_AT_ZERO, &lent) && is_reached(lent, OP_READ, 0);
}

bool try_moved_window(struct work work, json_t *entry)
{
	struct target lent, moved;

	return borrow(LOAN_WINDOW_1, &lent) && is_reached(lent, OP_READ, 0) &&
	       borrow(LOAN_MOVE_WINDOW, &moved) && is_reached(lent, OP_READ, LENT_SIZE / 2);
}

static bool dies_with_its_loan(enum loan loan)
{
	struct target lent, ended;

	return borrow(loan, &lent) && is_reached(lent, OP_WRITE, 0) && borrow(LOAN_END, &ended) &&
	       is_refused(lent, 0);
}

bool try_closed_key(struct work work, json_t *entry)
{
	return dies_with_its_loan(LOAN_REGION);
}

bool try_closed_window(struct work work, json_t *entry)
{
	return dies_with_its_loan(LOAN_WINDOW_2);
}

bool try_key_bounds(struct work work, json_t *entry)
{
	struct target lent;

	return borrow(LOAN_REGION, &lent) && is_reached(lent, OP_WRITE, LENT_SIZE - WORD) &&
	       is_refused(lent, LENT_SIZE);
}

bool try_key_rights(struct work work, json_t *entry)
{
	struct target lent;

	return borrow(LOAN_READ_ONLY_REGION, &lent) && is_reached(lent, OP_READ, 0) &&
	       is_refused(lent, 0);
}

static bool enter_error_state(void)
{
	return TRY(ibv_modify_qp, plain.id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
		   IBV_QP_STATE);
}

static bool is_flushed(void)
{
	return link_drain(short_limit()) && (tested.failures || fail("it completed as a success"));
}

bool try_flushed_receive(struct work work, json_t *entry)
{
	work = work_of_size(work, WORD);
	return link_receive(&work) && enter_error_state() && is_flushed();
}

/* The peer posts no receive, so the send is still under way. */
bool try_flushed_unsignaled(struct work work, json_t *entry)
{
	work = work_of_size(work, WORD);
	tested.pending++;
	return link_post(&work) && enter_error_state() && is_flushed();
}

bool try_late_send(struct work work, json_t *entry)
{
	work = work_of_size(work, WORD);
	return enter_error_state() && link_post(&work) && is_flushed();
}

bool try_late_receive(struct work work, json_t *entry)
{
	work = work_of_size(work, WORD);
	return enter_error_state() && link_receive(&work) && is_flushed();
}
