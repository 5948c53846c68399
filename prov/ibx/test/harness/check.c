// SPDX-License-Identifier: BSD-2-Clause
#include "check.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <pthread.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "pair.h"

/* The types over which TEST_EACH_TYPE runs. */
static const enum fi_ep_type endpoint_types[] = { FI_EP_MSG, FI_EP_RDM };

enum fi_ep_type endpoint_type = FI_EP_MSG;
int excuses;

static pid_t test_thread;
static _Thread_local char current_situation[256];
/* The last check that passed outside the harness. */
static _Thread_local const char *last_file = "the start";
static _Thread_local int last_line;

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' interface. */
__attribute__((weak)) int __lsan_do_recoverable_leak_check(void);
const char *__asan_default_options(void);
const char *__tsan_default_options(void);
const char *__ubsan_default_options(void);

/* Each test looks for leaks itself. One more at exit is libfabric 1.17's own. */
const char *__asan_default_options(void)
{
	return "leak_check_at_exit=0";
}

/* Criterion ignores a test's exit status, so a report has to end the test at once. */
const char *__tsan_default_options(void)
{
	return "halt_on_error=1";
}

const char *__ubsan_default_options(void)
{
	return "halt_on_error=1:print_stacktrace=1";
}
/* NOLINTEND(bugprone-reserved-identifier) */

/*
 * Debian's libfabric loads a library that turns a crash into an exit and a file in the current
 * directory, unless it finds this at start-up. The process of each test inherits it.
 */
__attribute__((constructor)) static void keep_crashes_plain(void)
{
	setenv("IPATH_NO_BACKTRACE", "1", true);
}

/*
 * libfabric 1.17's own verbs provider reads every kernel symbol at start-up, even if it is filtered
 * out. In an emulated machine that takes longer than most tests.
 */
FILE *fopen(const char *path, const char *mode)
{
	FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");

	return next(strcmp(path, "/proc/kallsyms") != 0 ? path : "/dev/null", mode);
}

static void check_for_leaks(void)
{
	check(!__lsan_do_recoverable_leak_check || !__lsan_do_recoverable_leak_check());
}

void run_test(void (*body)(void), bool each_type)
{
	test_thread = gettid();
	must(setenv("FI_PROVIDER", "ibx", true));
	must(setenv("FI_PROVIDER_PATH", PLUGIN_DIRECTORY, false));
	transports_are_mixed = getenv("IBX_TEST_MIXED");
	FOR_EACH(type, endpoint_types) {
		if (*type != FI_EP_MSG && !each_type)
			continue;
		endpoint_type = *type;
		*current_situation = '\0';
		body();
		close_pair();
	}
	check_for_leaks();
}

void situation(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(current_situation, sizeof(current_situation), format, arguments);
	va_end(arguments);
}

void note_check(const char *file, int line)
{
	static _Thread_local const char *harness_file;

	if (file == harness_file || (file != last_file && strstr(file, "/harness/"))) {
		harness_file = file;
		return;
	}
	last_file = file;
	last_line = line;
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char reason[1024], message[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	snprintf(message, sizeof(message), "%s:%d: %s [%s, after %s:%d] %s", basename(file), line,
		 reason, fi_tostr(&endpoint_type, FI_TYPE_EP_TYPE), basename(last_file), last_line,
		 current_situation);
	if (gettid() == test_thread)
		cr_assert_fail("%s", message);
	fprintf(stderr, "%s\n", message);
	abort();
}

static const char *error_name(int64_t value)
{
	return value < 0 && value > -FI_ERRNO_MAX ? fi_strerror(-value) : "-";
}

void check_equal(const char *file, int line, const char *text, int64_t actual, int64_t expected)
{
	if (actual != expected)
		fail_at(file, line, "%s is %" PRId64 " (%s), not %" PRId64 " (%s)", text, actual,
			error_name(actual), expected, error_name(expected));
	note_check(file, line);
}

bool is_excused(int64_t result)
{
	return result < 0 && result != -FI_EAGAIN && excuses && excuses--;
}

int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

void sleep_ms(int milliseconds)
{
	usleep(milliseconds * 1000);
}

bool keep_waiting(struct patience *patience, const char *file, int line, const char *what)
{
	if (!patience->turns++)
		patience->deadline = now_ms() + PATIENCE_MS;
	else if (now_ms() > patience->deadline)
		fail_at(file, line, "gave up waiting until %s", what);
	/* A software device needs the processor too. */
	if (patience->turns > 32)
		usleep(50);
	else
		sched_yield();
	return true;
}

/* ThreadSanitizer takes a thread on the stack of one that the fork left behind for a duplicate. */
static void avoid_inherited_stacks(void)
{
	pthread_attr_t attr;
	size_t size;

	must(pthread_getattr_default_np(&attr));
	must(pthread_attr_getstacksize(&attr, &size));
	must(pthread_attr_setstacksize(&attr, 2 * size));
	must(pthread_setattr_default_np(&attr));
	must(pthread_attr_destroy(&attr));
}

pid_t start_child(void (*body)(int arg), int arg)
{
	pid_t child = fork();

	check(child >= 0);
	if (child)
		return child;
	must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	avoid_inherited_stacks();
	body(arg);
	close_pair();
	check_for_leaks();
	_exit(0);
}

int reap(pid_t child)
{
	int status;

	check_eq(waitpid(child, &status, 0), child);
	return status;
}

void limit_locked_memory(size_t bytes)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	must(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
	must(syscall(SYS_capget, &header, sets));
	sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
	must(syscall(SYS_capset, &header, sets));
}

static int count_entries(const char *directory, bool (*is_left_out)(int number))
{
	DIR *entries = opendir(directory);
	int count = 0;

	check(entries);
	for (const struct dirent *entry; (entry = readdir(entries));)
		count += !is_left_out || !is_left_out((int)strtol(entry->d_name, NULL, 10));
	must(closedir(entries));
	return count;
}

/* softverbs' thread accepts these in its own time. The ends that dialled them have no name. */
static bool is_softverbs_node(int fd)
{
	struct sockaddr_un name = { 0 };

	return !getsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) - 1 }) &&
	       name.sun_family == AF_UNIX && !fnmatch("softverbs*/node/*", name.sun_path + 1, 0);
}

int count_descriptors(void)
{
	return count_entries("/proc/self/fd", is_softverbs_node);
}

int count_threads(void)
{
	return count_entries("/proc/self/task", NULL);
}

/* Each maps its peer's lifeline for reading. */
int count_shm_ends(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	check(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "ibx-lifeline") && strstr(line, " r--s ");
	must(fclose(maps));
	return count;
}

uint32_t draw(uint64_t *seed, uint32_t limit)
{
	*seed = *seed * 6364136223846793005U + 1442695040888963407U;
	return (*seed >> 33) % limit;
}
