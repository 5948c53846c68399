// SPDX-License-Identifier: BSD-2-Clause
#include "examiner.h"

#include <stdio.h>
#include <unistd.h>

#include "../report.h"
#include "checks.h"
#include "clock.h"
#include "peer.h"
#include "supervisor.h"
#include "waiting.h"

/* Once so many checks of a group have timed out, the rest of it is skipped. */
enum { TIMEOUTS_PER_GROUP = 3 };

static void set_result(json_t *entry, const char *result, const char *reason)
{
	json_object_set_new(entry, "result", json_string(result));
	if (reason)
		json_object_set_new(entry, "error", text("%s", reason));
}

json_t *examiner_begin(const char *id)
{
	json_t *entry = json_pack("{ss ss}", "id", id, "result", "failed");

	report_append("checks", entry);
	supervisor_save_report();
	outcome_clear();
	return entry;
}

void examiner_end(json_t *entry, bool passed)
{
	if (passed)
		set_result(entry, "passed", NULL);
	else
		set_result(entry, outcome.result == RESULT_NOT_OFFERED ? "not offered" : "failed",
			   outcome.reason);
}

static bool connect_both(const struct link_plan *plan)
{
	struct answer opened;

	return link_open(plan, false) &&
	       peer_ask((struct order){ .command = ORDER_OPEN, .plan = *plan }, &opened) &&
	       peer_start((struct order){ .command = ORDER_CONNECT, .end = tested.own }) &&
	       link_connect(&opened.end) && peer_finish(NULL);
}

static bool close_both(void)
{
	return peer_start((struct order){ .command = ORDER_CLOSE }) && link_close() &&
	       peer_finish(NULL);
}

/* The worker may be in any state, and this side's close would wait for it. */
static void abandon_both(void)
{
	const struct link_ops *ops = tested.ops;

	/* A link that is half open cannot be polled. */
	tested.ops = NULL;
	peer_ask((struct order){ .command = ORDER_KILL }, NULL);
	tested.ops = ops;
	supervisor_note_life();
	link_close();
}

static void run_check(const struct check *check, struct link_plan plan, json_t *entry)
{
	bool connected, passed, differs;

	plan.kind = check->kind;
	plan.work = (struct work){ .operation = check->operation, .flags = check->flags };
	connected = connect_both(&plan);
	passed = connected && check->try(plan.work, entry);
	differs = connected && !passed && check_is_trait(check) &&
		  outcome.result == RESULT_FAILED && !peer_is_lost();
	passed = passed && (close_both() || failed_at("closing"));
	examiner_end(entry, passed);
	if (!passed)
		abandon_both();
	if (differs)
		set_result(entry, "differs", NULL);
}

/* A terminal keeps only the last line, as the report follows. */
static void show_progress(int number, int count, const char *id)
{
	fprintf(stderr, isatty(STDERR_FILENO) ? "[%d/%d] %s\033[K\r" : "[%d/%d] %s\n", number,
		count, id);
}

static bool has_failed(json_t *entry)
{
	return !strcmp(string_at(entry, "result"), "failed");
}

/* Returns whether it timed out. */
static bool run_unless_hopeless(const struct check *check, struct link_plan plan, int timeouts)
{
	json_t *entry = examiner_begin(check->id);
	int64_t began = ibx_now();

	if (check->claim)
		json_object_set_new(entry, "claim", json_string(check->claim));
	if (peer_is_lost())
		set_result(entry, "skipped", "the peer is lost");
	else if (timeouts >= TIMEOUTS_PER_GROUP)
		set_result(entry, "skipped", "too many of its group have timed out");
	else
		run_check(check, plan, entry);
	return has_failed(entry) && ibx_now() - began >= wait_limit;
}

void examiner_run(struct link_plan plan, const char *pattern)
{
	int count = checks_count(pattern), number = 0, timeouts = 0;

	for (const struct check *check = checks; check->id; check++) {
		if (check > checks && !checks_share_group(check, check - 1))
			timeouts = 0;
		if (!check_is_chosen(check, pattern))
			continue;
		show_progress(++number, count, check->id);
		timeouts += run_unless_hopeless(check, plan, timeouts);
	}
}
