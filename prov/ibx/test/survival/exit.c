// SPDX-License-Identifier: BSD-2-Clause
/* exit() with endpoints open. libfabric lets go of its providers early in that. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../rdm/request.h"

enum activity { PROGRESS_THREAD, OWN_THREAD, LATE_UNMAPPING, ACTIVITIES };
enum { STATUS = 42, SLOW_FLUSH_MS = 1200 };

static atomic_int rounds;

static void *chatter(void *unused)
{
	for (int64_t end = now_ms() + PATIENCE_MS; now_ms() < end; rounds++)
		expect_traffic(&near);
	return NULL;
}

/* Streams are flushed after every destructor. This one takes longer than a sweep. */
static ssize_t flush_slowly(void *sent, const char *bytes, size_t size)
{
	must(munmap(sent, LARGE));
	sleep_ms(SLOW_FLUSH_MS);
	return size;
}

static void leave(int activity)
{
	void *sent = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FILE *stream = fopencookie(sent, "w", (cookie_io_functions_t){ .write = flush_slowly });
	struct fid_mr *mr;
	pthread_t thread;

	check(sent != MAP_FAILED && stream && fputc('.', stream) == '.');
	connect_pair((struct options){
		.progress = activity == PROGRESS_THREAD ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL });
	must(fi_mr_reg(near.domain, sent, LARGE, FI_WRITE, 0, 0, 0, &mr, NULL));
	post(&near, WRITE, LARGE, .id = 1,
	     .local_region = &(struct region){
		     sent, .desc = endpoint_type == FI_EP_MSG ? fi_mr_desc(mr) : NULL });
	expect_done(near.tx, 1);
	if (activity == OWN_THREAD) {
		must(pthread_create(&thread, NULL, chatter, NULL));
		UNTIL(rounds)
			;
	}
	exit(STATUS);
}

TEST(exit, keeps_its_status_whatever_is_still_running)
{
	pid_t children[2 * ACTIVITIES];

	for (int i = 0; i < 2 * ACTIVITIES; i++) {
		endpoint_type = i % 2 ? FI_EP_RDM : FI_EP_MSG;
		children[i] = start_child(leave, i / 2);
	}
	for (int i = 0; i < 2 * ACTIVITIES; i++) {
		situation("activity %d on %s", i / 2, i % 2 ? "RDM" : "MSG");
		check_eq(reap(children[i]), W_EXITCODE(STATUS, 0));
	}
}
