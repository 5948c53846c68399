// SPDX-License-Identifier: BSD-2-Clause
/*
 * As long as a node's messages come in a known order, which receive takes which does not depend on
 * when they come. So the model waits for them only when the sender changes, and to peek or cancel.
 */
#include "model.h"

#include <string.h>

enum { NODES = 4, LIST_LIMIT = 2048 };

/* exchange() uses a tag with this bit, which no receive here ignores. */
#define RESERVED_BIT (UINT64_C(1) << 62)

struct list {
	struct request *at[LIST_LIMIT];
	size_t count;
};

static struct model {
	struct mailbox {
		struct list receives, messages;
		/* The sender whose messages may still be on their way. */
		struct side *sender;
	} mailboxes[NODES];
	struct list matched_receives, matched_sends;
	uint64_t seed;
} model;

static uint32_t choose(uint32_t limit)
{
	return draw(&model.seed, limit);
}

static void append(struct list *list, struct request *request)
{
	check(list->count < LIST_LIMIT);
	list->at[list->count++] = request;
}

static struct request *take(struct list *list, size_t index)
{
	struct request *request = list->at[index];

	for (list->count--; index < list->count; index++)
		list->at[index] = list->at[index + 1];
	return request;
}

static struct mailbox *mailbox_of(const struct side *side)
{
	return &model.mailboxes[side - nodes];
}

static bool matches(const struct request *receive, const struct request *send)
{
	return receive->untagged == send->untagged &&
	       (!receive->peer || receive->peer == send->side) &&
	       (receive->tag | receive->ignore) == (send->tag | receive->ignore);
}

/* The index of the oldest in the list that goes with the request, or the list's length. */
static size_t find(const struct list *list, const struct request *request)
{
	size_t i = 0;

	while (i < list->count &&
	       !(request->receives ? matches(request, list->at[i]) : matches(list->at[i], request)))
		i++;
	return i;
}

static void pair_up(struct request *receive, struct request *send)
{
	append(&model.matched_receives, receive);
	append(&model.matched_sends, send);
}

static void check_pairs(void)
{
	for (size_t i = 0; i < model.matched_sends.count; i++)
		expect_match(model.matched_receives.at[i], model.matched_sends.at[i]);
	model.matched_sends.count = model.matched_receives.count = 0;
}

static void let_messages_arrive(struct side *side)
{
	struct mailbox *mailbox = mailbox_of(side);

	if (mailbox->sender)
		exchange(mailbox->sender, side, 0);
	mailbox->sender = NULL;
}

static size_t choose_size(void)
{
	static const size_t limits[] = { 20, 20, 300, 300, 2 * EAGER_SIZE, 2 * PUSH_SIZE };

	return choose(limits[choose(COUNT(limits))]);
}

static struct request choose_fields(void)
{
	struct request fields = { choose_size() };

	fields.tag = choose(3);
	fields.tag |= (uint64_t)choose(2) << 63;
	fields.peer = &nodes[choose(NODES)];
	fields.untagged = !choose(8);
	fields.pieces = 1 + choose(PIECE_LIMIT);
	fields.access = choose(4) ? 0 : FI_SEND | FI_RECV | (choose(2) ? FI_REMOTE_READ : 0);
	if (choose(2))
		fields.pieces = 1;
	return fields;
}

static struct request choose_receive(void)
{
	static const uint64_t masks[] = { 0, 0, 0, 1, 3, UINT64_C(1) << 63, ~RESERVED_BIT };
	struct request fields = choose_fields();

	fields.ignore = masks[choose(COUNT(masks))];
	fields.form = choose(WITH_DATA);
	if (choose(2))
		fields.peer = NULL;
	if (choose(4))
		fields.size = 2 * PUSH_SIZE;
	return fields;
}

static void send_one(struct side *side)
{
	static const uint64_t flags[] = { FI_REMOTE_CQ_DATA, FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE, FI_MORE };
	struct request fields = choose_fields(), *send;
	struct side *receiver = &nodes[fields.peer - nodes];
	struct mailbox *mailbox = mailbox_of(receiver);
	size_t index;

	fields.form = choose(fields.size <= EAGER_SIZE ? FORMS : INJECTED);
	fields.flags = fields.form == GENERAL ? flags[choose(COUNT(flags))] : 0;
	fields.data = model.seed;
	if (mailbox->sender != side)
		let_messages_arrive(receiver);
	mailbox->sender = side;
	send = start(make_send(side, fields));
	index = find(&mailbox->receives, send);
	if (index < mailbox->receives.count)
		pair_up(take(&mailbox->receives, index), send);
	else
		append(&mailbox->messages, send);
}

static void receive_one(struct side *side, struct request fields)
{
	struct request *receive = start(make_receive(side, fields));
	struct mailbox *mailbox = mailbox_of(side);
	size_t index = find(&mailbox->messages, receive);

	if (index < mailbox->messages.count)
		pair_up(receive, take(&mailbox->messages, index));
	else
		append(&mailbox->receives, receive);
}

static void peek_once(struct side *side)
{
	static const uint64_t flags[] = { 0, FI_CLAIM, FI_DISCARD };
	struct list *messages = &mailbox_of(side)->messages;
	struct request fields = choose_receive(), *peeked;
	size_t index;

	let_messages_arrive(side);
	peeked = start_receive(side, 0, fields.tag, fields.ignore, fields.peer,
			       .flags = FI_PEEK | flags[choose(COUNT(flags))]);
	index = find(messages, peeked);
	if (index == messages->count) {
		expect_failure(peeked, FI_ENOMSG);
		return;
	}
	expect_peeked(peeked, messages->at[index]);
	if (peeked->flags & FI_DISCARD)
		expect_sent(take(messages, index));
	else if (peeked->flags & FI_CLAIM)
		pair_up(claim(peeked, fields.size, 0), take(messages, index));
}

static void cancel_one(struct side *side)
{
	struct list *receives = &mailbox_of(side)->receives;
	struct request *receive;

	if (!receives->count)
		return;
	let_messages_arrive(side);
	receive = take(receives, choose(receives->count));
	must(fi_cancel(&side->ep->fid, receive));
	expect_failure(receive, FI_ECANCELED);
}

static void take_a_step(struct side *side)
{
	uint32_t choice = choose(32);

	if (choice < 14)
		send_one(side);
	else if (choice < 24)
		receive_one(side, choose_receive());
	else if (choice < 26)
		peek_once(side);
	else if (choice < 28)
		cancel_one(side);
	else if (choice < 31)
		collect_from(side);
	else
		check_pairs();
}

static void empty(struct side *side)
{
	struct mailbox *mailbox = mailbox_of(side);

	while (mailbox->receives.count)
		cancel_one(side);
	while (mailbox->messages.count)
		receive_one(side,
			    (struct request){ mailbox->messages.at[0]->size, 0, ~RESERVED_BIT,
					      .untagged = mailbox->messages.at[0]->untagged });
}

void run_model(uint64_t seed, int steps)
{
	struct side *side = alice;

	memset(&model, 0, sizeof(model));
	model.seed = seed;
	open_group(NODES, .threading = seed % 2 ? FI_THREAD_DOMAIN : FI_THREAD_SAFE,
		   .shared_cq = seed % 3, .tx_size = seed % 4 ? 0 : 2,
		   .progress = seed % 6 == 2 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
		   .tx_op_flags = seed % 5 ? 0 : FI_DELIVERY_COMPLETE);
	for (int step = 0; step < steps; step++) {
		situation("seed %lu, step %d", seed, step);
		if (!choose(4))
			side = &nodes[choose(NODES)];
		take_a_step(side);
	}
	FOR_NODES(each)
		empty(each);
	check_pairs();
}
