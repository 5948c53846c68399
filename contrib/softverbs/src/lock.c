/* SPDX-License-Identifier: BSD-2-Clause */
/* Waiting for a lock. A holder is a process id and a start time, because ids are reused. */
#include "lock.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

enum { SPINS = 256, YIELDS = SPINS + 64, NAPS_BEFORE_REPORT = 20000 };
enum { STATE_FIELD = 3, THREADS_FIELD = 20, START_FIELD = 22 };

struct process {
	uint64_t identity;
	long threads;
	char state;
};

uint64_t sv_lock_identity;

static int read_process(pid_t pid, struct process *process)
{
	char text[1024], *field;
	ssize_t length;
	int fd, error;

	snprintf(text, sizeof(text), "/proc/%d/stat", pid);
	fd = open(text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno;
	length = read(fd, text, sizeof(text) - 1);
	error = errno;
	close(fd);
	if (length < 0)
		return error;
	text[length] = 0;

	/* The command name, which is the second field, may hold spaces and brackets. */
	field = strrchr(text, ')');
	for (int number = STATE_FIELD; field && (field = strchr(field, ' ')); number++) {
		field++;
		if (number == STATE_FIELD) {
			process->state = *field;
		} else if (number == THREADS_FIELD) {
			process->threads = strtol(field, NULL, 10);
		} else if (number == START_FIELD) {
			process->identity =
				(uint64_t)pid << 32 | (uint32_t)strtoull(field, NULL, 10);
			return 0;
		}
	}
	return EIO;
}

int sv_lock_identify(void)
{
	struct process self = { 0 };
	int error = read_process(getpid(), &self);

	if (error)
		sv_complain(
			"cannot read /proc/%d/stat (%s): the device needs /proc, mounted for this PID namespace",
			getpid(), strerror(error));
	sv_lock_identity = self.identity;
	return error;
}

/* Returns the holder's state letter, or 'X' if none of its threads can run again. */
static char holder_state(uint64_t holder)
{
	struct process process = { 0 };
	int error = holder == sv_lock_identity ? EBUSY : read_process(holder >> 32, &process);

	if (error)
		return error == ENOENT || error == ESRCH ? 'X' : 'R';
	if (process.identity != holder || (process.state == 'Z' && process.threads <= 1))
		return 'X';
	return process.state;
}

static void relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

enum sv_lock_result sv_lock_contended(struct sv_lock *lock, enum sv_patience patience)
{
	for (uint64_t round = 0;; round++) {
		uint64_t holder = sv_acquire(&lock->holder);
		char state = holder && round >= YIELDS ? holder_state(holder) : 'R';

		if (!holder || state == 'X') {
			if (atomic_compare_exchange_strong(&lock->holder, &holder,
							   sv_lock_identity))
				return holder ? SV_LOCK_INHERITED : SV_LOCK_TAKEN;
		} else if (round < SPINS) {
			relax();
		} else if (round < YIELDS) {
			sched_yield();
		} else {
			bool stopped = state == 'T' || state == 't';

			if (stopped && patience == SV_GIVE_UP)
				return SV_LOCK_STOPPED;
			if (stopped && round == NAPS_BEFORE_REPORT)
				sv_complain(
					"waiting for process %d, which was stopped in the middle of a transfer",
					(int)(holder >> 32));
			nanosleep(&(struct timespec){ .tv_nsec = 100 * SV_MICROSECOND }, NULL);
		}
	}
}
