// SPDX-License-Identifier: BSD-2-Clause
#include "supervisor.h"

#include <poll.h>
#include <sys/mman.h>

#include "../report.h"
#include "child.h"
#include "clock.h"
#include "outcome.h"
#include "settings.h"
#include "waiting.h"

enum { REPORT_SIZE = 1 << 20, LOOK_MS = 100 };

static struct {
	_Atomic int64_t deadline;
	_Atomic bool finished;
	size_t report_size;
	char report[REPORT_SIZE];
} * shared;

static void (*examiner)(void);

/* Between two orders lie a post, a completion and an answer, or the death of a peer. */
int supervisor_longest_silence(void)
{
	return 4 * wait_limit + ibx_settings.peer_timeout;
}

void supervisor_note_life(void)
{
	shared->deadline = ibx_deadline(supervisor_longest_silence());
}

void supervisor_save_report(void)
{
	shared->report_size = json_dumpb(report_get(), shared->report, REPORT_SIZE, JSON_COMPACT);
	supervisor_note_life();
}

static void run_examiner(int socket)
{
	examiner();
	supervisor_save_report();
	shared->finished = true;
}

/* The child's own children end with it, and so close its socket. */
static bool ends_in_time(const struct child *child)
{
	while (poll(&(struct pollfd){ child->socket, POLLIN, 0 }, 1, LOOK_MS) < 1)
		if (ibx_now() > shared->deadline)
			return false;
	return true;
}

static void take_report(void)
{
	json_t *report = shared->report_size <= REPORT_SIZE ?
				 json_loadb(shared->report, shared->report_size, 0, NULL) :
				 NULL;

	json_object_update_new(report_get(), report);
}

bool supervise(void (*examine)(void))
{
	struct child child;
	const char *end;
	bool in_time;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (shared == MAP_FAILED)
		return fail_with_errno("mmap");
	examiner = examine;
	supervisor_note_life();
	if (!child_start(&child, run_examiner))
		return false;
	in_time = ends_in_time(&child);
	end = child_end(&child);
	take_report();
	return shared->finished ||
	       (in_time ? fail("the process %s", end) : fail("a call did not return"));
}
