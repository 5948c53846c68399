// SPDX-License-Identifier: BSD-2-Clause
#include "child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "outcome.h"

/* A process that is stuck in a driver outlives SIGKILL. */
enum { LONGEST_DEATH_MS = 5000, DEATH_POLL_US = 500 };

bool child_start(struct child *child, void (*run)(int socket))
{
	pid_t parent = getpid(), pid;
	int ends[2];

	if (!TRY_ERRNO(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return false;
	/* An inherited SIG_IGN would let the number of a dead child go to another process. */
	signal(SIGCHLD, SIG_DFL);
	pid = fork();
	if (pid < 0) {
		fail_with_errno("fork");
		close(ends[0]);
		close(ends[1]);
		return false;
	}
	close(ends[pid ? 1 : 0]);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() == parent)
			run(ends[1]);
		_exit(0);
	}
	*child = (struct child){ pid, ends[0] };
	return true;
}

static const char *describe_end(int status)
{
	static char text[64];

	if (WIFSIGNALED(status))
		snprintf(text, sizeof(text), "died: %s", strsignal(WTERMSIG(status)));
	else
		snprintf(text, sizeof(text), "exited with status %d", WEXITSTATUS(status));
	return text;
}

const char *child_end(struct child *child)
{
	int64_t deadline = ibx_deadline(LONGEST_DEATH_MS);
	struct child ending = *child;
	int status = 0;

	if (!ending.pid)
		return "did not start";
	*child = (struct child){ .socket = -1 };
	kill(ending.pid, SIGKILL);
	close(ending.socket);
	while (!waitpid(ending.pid, &status, WNOHANG)) {
		if (ibx_now() >= deadline)
			return "is stuck in the kernel";
		usleep(DEATH_POLL_US);
	}
	return describe_end(status);
}
