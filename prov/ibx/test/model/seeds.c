// SPDX-License-Identifier: BSD-2-Clause
/*
 * Runs the model's seeds. A process reads its settings once, so each takes seeds that have the same
 * faults. Its history is shared with the test, which can then name the seed even after a crash.
 *
 * IBX_MODEL_SEEDS is a seed or a range such as 0-99999, and IBX_MODEL_JOBS how many run at once.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "history.h"

/* A MSG connection is not tried again, so it gets only the climates in which it can be made. */
enum { MSG_CLIMATES = 7 };

enum { QUICK_SEEDS = 200, RAIL_SEEDS = 75, QUICK_JOBS = 10, JOB_LIMIT = 64, SEEDS_OF_A_JOB = 250 };

#define PURGE "SOFTVERBS_PURGE_COMPLETIONS=yes"
#define LATE \
	"SOFTVERBS_HOLD_COMPLETIONS=10%", "SOFTVERBS_HOLD_EVENTS=10%", "SOFTVERBS_LATE_WRITES=30%"

#define SLOPPY \
	"SOFTVERBS_DROP_DATAGRAM=5%", "SOFTVERBS_DELAY_DATAGRAM=5%", "SOFTVERBS_REPEAT_DATAGRAM=5%"
#define UD_ALONE "FI_IBX_TRANSPORTS=ud"

static const struct climate {
	bool lossy;
	char *settings[8];
} climates[] = {
	{ false },
	{ false, { "FI_IBX_UNEXPECTED_LIMIT=10k" } },
	{ false, { LATE } },
	{ false, { LATE, PURGE, "FI_IBX_UNEXPECTED_LIMIT=0" } },
	{ true, { "SOFTVERBS_BREAK_CONNECTION=1.5%" } },
	{ true, { LATE, PURGE, "SOFTVERBS_BREAK_CONNECTION=1%" } },
	{ true, { "SOFTVERBS_FAIL_POST=0.5%" } },
	{ true, { "SOFTVERBS_FAIL_REGISTRATION=20%" } },
	{ true, { "SOFTVERBS_FAIL_ALLOCATION=2%", "SOFTVERBS_FAIL_CALL=2%" } },
	{ true,
	  { LATE, "SOFTVERBS_BREAK_CONNECTION=0.5%", "SOFTVERBS_FAIL_POST=0.2%",
	    "SOFTVERBS_FAIL_REGISTRATION=5%", "FI_IBX_UNEXPECTED_LIMIT=100k" } },
	{ false, { SLOPPY, UD_ALONE } },
	{ false, { SLOPPY, UD_ALONE, "FI_IBX_UNEXPECTED_LIMIT=10k" } },
	{ false, { SLOPPY, "FI_IBX_CONNECTIONS=1" } },
	{ false, { "FI_IBX_TRANSPORTS=shm,rc", "FI_IBX_CONNECTIONS=2" } },
	{ true, { LATE, "SOFTVERBS_FAIL_DATAGRAM=1%", "FI_IBX_CONNECTIONS=2" } },
};

struct history *history;

static struct shared {
	struct job {
		pid_t process;
		uint64_t first;
		struct history history;
	} jobs[JOB_LIMIT];
	atomic_ulong seeds, operations, arrivals, restarts, moves[2], unprovoked_errors, slices;
} * shared;

static uint64_t last_seed = QUICK_SEEDS - 1;

static void add_up(void)
{
	bool provoked = endpoint_type == FI_EP_RDM && history->life_count > history->node_count;

	FOR_RECORDS(record) {
		provoked |= record->bad_address;
		shared->arrivals += record->receive || record->landed;
	}
	FOR_RECORDS(record)
		shared->unprovoked_errors += !provoked && record->error == FI_ETIMEDOUT;
	shared->seeds++;
	shared->operations += history->record_count;
	shared->restarts += history->life_count - history->node_count;
	for (int i = 0; i < 2; i++)
		shared->moves[i] += history->moves[i];
	shared->slices += history->slices;
	history->moves[0] = history->moves[1] = history->slices = 0;
}

static void run_job(int number)
{
	struct job *job = &shared->jobs[number];
	size_t usable = endpoint_type == FI_EP_MSG ? MSG_CLIMATES : COUNT(climates);
	const struct climate *climate = &climates[job->first % COUNT(climates) % usable];
	char text[24];

	snprintf(text, sizeof(text), "%lu", job->first);
	must(setenv("SOFTVERBS_SEED", text, true));
	must(setenv("SOFTVERBS_QUIET", "yes", false));
	FOR_EACH(setting, climate->settings)
		if (*setting && (profile_has_datagrams() || strcmp(*setting, UD_ALONE) != 0))
			must(putenv(*setting));
	history = &job->history;
	history->has_rails = getenv("FI_IBX_RAILS");
	if (history->has_rails)
		must(setenv("FI_IBX_TRANSPORTS", job->first % 2 ? "rc" : "rc,ud", true));
	/* Without the background thread, the model knows better what a node has been told. */
	history->is_manual = getenv("FI_IBX_BACKGROUND");
	history->lossy = climate->lossy;
	history->cramped = getenv("FI_IBX_UNEXPECTED_LIMIT");
	for (uint64_t i = 0, seed = job->first; i < SEEDS_OF_A_JOB && seed <= last_seed;
	     i++, seed += COUNT(climates)) {
		history->seed = seed;
		situation("seed %lu", seed);
		if (endpoint_type == FI_EP_MSG)
			play_connections();
		else
			play();
		add_up();
	}
}

/* Waits for any job, and returns whether it passed. */
static bool reap_job(void)
{
	struct job *job = shared->jobs;
	int status;
	pid_t process = wait(&status);

	check(process > 0);
	while (job->process != process)
		job++;
	job->process = 0;
	if (!status)
		return true;
	history = &job->history;
	print_history();
	fprintf(stderr, "Seed %lu failed; for the same faults, run IBX_MODEL_SEEDS=%lu-%lu\n",
		history->seed, job->first, history->seed);
	return false;
}

static void start_job(uint64_t first)
{
	struct job *job = shared->jobs;

	while (job->process)
		job++;
	job->first = first;
	job->process = start_child(run_job, job - shared->jobs);
}

/* Reads one number, or two with a dash between them. */
static void read_range(const char *variable, uint64_t *first, uint64_t *last)
{
	const char *text = getenv(variable);
	char *end;

	if (!text)
		return;
	*first = *last = strtoull(text, &end, 10);
	if (*end == '-')
		*last = strtoull(end + 1, &end, 10);
	check_that(end != text && !*end && *first <= *last, "%s cannot be \"%s\"", variable, text);
}

static void run_seeds(void)
{
	uint64_t first = 0, jobs = QUICK_JOBS, running = 0, failures = 0;

	read_range("IBX_MODEL_SEEDS", &first, &last_seed);
	read_range("IBX_MODEL_JOBS", &jobs, &jobs);
	check_that(jobs && jobs <= JOB_LIMIT, "IBX_MODEL_JOBS is from 1 to %d", JOB_LIMIT);
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	check(shared != MAP_FAILED);
	for (uint64_t seed = first; seed <= last_seed; seed++) {
		if ((seed - first) % (SEEDS_OF_A_JOB * COUNT(climates)) >= COUNT(climates))
			continue;
		for (; running == jobs; running--)
			failures += !reap_job();
		start_job(seed);
		running++;
	}
	while (running--)
		failures += !reap_job();
	fprintf(stderr, "%lu seeds passed: %lu operations, %lu arrivals, %lu restarts, %lu moves\n",
		shared->seeds, shared->operations, shared->arrivals, shared->restarts,
		shared->moves[0] + shared->moves[1]);
	check_that(!failures, "%lu seeds failed", failures);
	/* A datagram that fails is repeated, and breaks nothing. */
	check_that(shared->unprovoked_errors || shared->seeds < QUICK_SEEDS || !uses("rc"),
		   "no connection broke: is this softverbs?");
}

static void run_rdm_seeds(void)
{
	endpoint_type = FI_EP_RDM;
	run_seeds();
	check((shared->moves[0] && shared->moves[1]) || shared->seeds < QUICK_SEEDS);
}

/* A broken connection is then a rail that fails, and both of them often do. */
static void run_rail_seeds(void)
{
	must(setenv("SOFTVERBS_RAILS", "2", true));
	must(setenv("FI_IBX_RAILS", "all", true));
	endpoint_type = FI_EP_RDM;
	last_seed = RAIL_SEEDS - 1;
	run_seeds();
	check(shared->slices || shared->seeds < RAIL_SEEDS);
}

/* None has a time limit, since a range may be long. Each wait in a seed has one. */
Test(model, every_operation_ends_once_and_nothing_is_repeated_reordered_or_silently_lost)
{
	run_test(run_rdm_seeds, false);
}

Test(model, rails_keep_the_same_promises)
{
	run_test(run_rail_seeds, false);
}

Test(model, a_connection_carries_out_its_operations_in_order_and_reports_each_once)
{
	run_test(run_seeds, false);
}
