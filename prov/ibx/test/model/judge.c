// SPDX-License-Identifier: BSD-2-Clause
/* The promises about order and loss, held against a finished history. */
#include <stdio.h>

#include "history.h"

#define PROMISE(condition, text, one, other) \
	check_that(condition, text, record_number(one), record_number(other))

static bool has_arrived(const struct record *record)
{
	if (record->kind == MESSAGE || carries_data(&record->operation))
		return record->reported != NEVER;
	if (record->kind == RMA_READ)
		return record->ended != NEVER && !record->error;
	return record->landed;
}

static bool has_succeeded(const struct record *record)
{
	return record->ended != NEVER && !record->error;
}

/* A receiver that is over its limit may have any message of over 64 bytes wait. */
static bool may_wait_for_match(const struct record *record)
{
	return record->kind == MESSAGE &&
	       (record->operation.size > (history->cramped ? 64 : PUSH_SIZE) ||
		record->operation.flags & FI_MATCH_COMPLETE);
}

/* An endpoint that closes takes with it what it has not reported. */
static bool target_closed_on(const struct record *record)
{
	for (const struct life *life = history->lives; life < history->lives + history->life_count;
	     life++)
		if (life->node == record->peer && life->closed > record->posted && !is_open(life) &&
		    life->opened < record->ended)
			return true;
	return false;
}

/*
 * An endpoint that closes reports nothing, but delivers what was injected or says that it has not.
 */
static bool sender_closed_on(const struct record *record)
{
	if (is_open(record->life) || record->ended != NEVER)
		return false;
	if (!is_inject(record->operation.call) || record->life->close_failed || record->bad_address)
		return true;
	for (const struct life *life = history->lives; life < history->lives + history->life_count;
	     life++)
		if (life->node == record->peer && life->closed < record->posted)
			return true;
	return false;
}

static bool is_missing(const struct record *record)
{
	return record->kind != RECEIVE && !has_arrived(record) && !target_closed_on(record) &&
	       (record->kind != RMA_READ || record->wants_entry);
}

static void judge_outcome(const struct record *record)
{
	bool injected = is_inject(record->operation.call);
	size_t number = record_number(record);

	if (record->error == FI_ECANCELED || record->error == FI_ECONNREFUSED ||
	    record->error == FI_ECONNABORTED || record->bad_address)
		check_that(!has_arrived(record) && !(record->landed && record->operation.size),
			   "%zu had an effect, though its error says not", number);
	if (!injected && !record->error && !sender_closed_on(record))
		check_that(!is_missing(record), "%zu was lost without an error", number);
	if (record->overtaken && !record->error && !sender_closed_on(record) &&
	    !(injected && record->life->nameless_errors) && !target_closed_on(record))
		check_that(!has_arrived(record), "%zu was overtaken", number);
	if (record->reporter)
		check_that(record->reporter->opened < (injected ? record->posted : record->ended) &&
				   record->reporter->opened < record->life->closed,
			   "%zu was meant for an earlier endpoint", number);
}

/* The entry of an inject does not say which it was, so they can only be counted. */
static void judge_injects(const struct life *life)
{
	unsigned int missing = 0, doubtful = 0;

	FOR_RECORDS(record) {
		if (record->life != life || !is_inject(record->operation.call))
			continue;
		missing += is_missing(record) && !sender_closed_on(record);
		doubtful += history->lossy || record->bad_address ||
			    life->node->disturbed[node_number(record->peer)];
	}
	check_that(missing <= life->nameless_errors && life->nameless_errors <= doubtful,
		   "node %zu lost %u injects, and had %u errors for them", node_number(life->node),
		   missing, life->nameless_errors);
}

/*
 * With rails it is the peer's process that takes a message or CQ data, and RDMA does not wait for
 * that. RDM offers neither FI_ORDER_WAS nor FI_ORDER_RAS.
 */
static bool may_pass(const struct record *later, const struct record *earlier)
{
	return history->has_rails && (later->kind == RMA_READ || later->kind == RMA_WRITE) &&
	       !carries_data(&later->operation) &&
	       (earlier->kind == MESSAGE || (earlier->kind == RMA_WRITE && earlier->landed));
}

/* Whatever is lost from a stream is reported before anything that arrives after it is accepted. */
static void judge_holes(struct record *lost)
{
	unsigned int injects = 0;

	if (lost->kind == RMA_READ || may_wait_for_match(lost) || lost->error == FI_ECANCELED ||
	    lost->bad_address || !is_missing(lost) ||
	    (history->cramped && lost->kind == MESSAGE && sender_closed_on(lost)))
		return;
	FOR_RECORDS_IN(earlier, history->records, lost + 1)
		injects += share_stream(earlier, lost) && is_inject(earlier->operation.call) &&
			   !earlier->bad_address && !may_wait_for_match(earlier) &&
			   is_missing(earlier);
	FOR_RECORDS_IN(later, lost + 1, history->records + history->record_count)
		if (later->informed && share_stream(lost, later) && has_arrived(later) &&
		    later->operation.size && !may_pass(later, lost))
			PROMISE(is_inject(lost->operation.call) ?
					injects <= later->nameless_before :
					lost->ended < later->posted,
				"the loss of %zu was not told before %zu was accepted", lost,
				later);
}

static void judge_fence(struct record *fenced)
{
	FOR_RECORDS_IN(earlier, history->records, fenced)
		if (share_stream(earlier, fenced) && earlier->wants_entry)
			PROMISE(earlier->ended < fenced->ended, "%zu ended after the fence of %zu",
				earlier, fenced);
}

/* Messages keep their order across a restart of their sender too. */
static bool follows(const struct record *later, const struct record *earlier)
{
	return later > earlier && later->receive && later->reporter == earlier->reporter &&
	       later->life->node == earlier->life->node;
}

static void judge_pair(const struct record *first, const struct record *second)
{
	if (first->receive == second->receive)
		PROMISE(first->place + first->operation.size <= second->place,
			"%zu does not lie before %zu", first, second);
	else if (takes(second->receive, first))
		PROMISE(first->receive < second->receive, "%zu was overtaken by %zu", first,
			second);
}

/* No older receive that would have taken the message may have been waiting when it was there. */
static void judge_match(struct record *message)
{
	uint32_t present = message->reported;

	FOR_RECORDS_IN(later, message + 1, history->records + history->record_count) {
		if (!follows(later, message))
			continue;
		judge_pair(message, later);
		present = later->reported < present ? later->reported : present;
	}
	FOR_RECORDS_IN(older, history->records, message->receive) {
		if ((older->error != FI_ECANCELED && older->error != FI_ENOMSG) ||
		    older->kind != RECEIVE || !takes(older, message) ||
		    older->life != message->reporter)
			continue;
		PROMISE((older->error == FI_ENOMSG ? older->posted : older->cancelled) < present,
			"%zu passed over receive %zu", message, older);
	}
}

void judge(void)
{
	for (size_t i = 0; i < history->life_count; i++)
		judge_injects(&history->lives[i]);
	FOR_RECORDS(record) {
		if (record->kind == RECEIVE)
			continue;
		judge_outcome(record);
		judge_holes(record);
		if (record->operation.flags & FI_FENCE && has_succeeded(record))
			judge_fence(record);
		if (record->receive)
			judge_match(record);
	}
}

static void print_record(const struct record *record)
{
	const struct operation *operation = &record->operation;

	fprintf(stderr,
		"%zu: at %u node %zu %s%s%s, peer %d, %zu bytes, tag %#lx/%#lx, flags %#lx%s",
		record_number(record), record->posted, node_number(record->life->node),
		record->tagged ? "tagged " : "", record->kind == ATOMIC ? "atomic " : "",
		call_name(operation->call), record->peer ? (int)node_number(record->peer) : -1,
		operation->size, record->tag, record->ignore, operation->flags,
		record->bad_address ? ", bad address" : "");
	if (record->cancelled != NEVER)
		fprintf(stderr, "; cancelled at %u", record->cancelled);
	if (record->ended != NEVER)
		fprintf(stderr, "; \"%s\" at %u", fi_strerror(record->error), record->ended);
	else if (record->wants_entry)
		fprintf(stderr, "; pending");
	if (record->reported != NEVER)
		fprintf(stderr, "; arrived at %u", record->reported);
	if (record->receive)
		fprintf(stderr, " in %zu", record_number(record->receive));
	fprintf(stderr, "%s\n", record->landed ? "; landed" : "");
}

void print_history(void)
{
	FOR_RECORDS(record)
		print_record(record);
	for (const struct life *life = history->lives; life < history->lives + history->life_count;
	     life++)
		fprintf(stderr, "node %zu: open from %u to %d, with %u errors for injects\n",
			node_number(life->node), life->opened, (int)life->closed,
			life->nameless_errors);
}
