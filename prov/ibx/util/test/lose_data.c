// SPDX-License-Identifier: BSD-2-Clause
/* Preloaded: softverbs' large copies in the direction that LOSE names succeed, and move nothing. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LARGE = 8192 };

/* Returns the size if the copy is to be lost, and otherwise 0. */
static size_t lost_size(const char *direction, const struct iovec *parts, unsigned long count)
{
	const char *lose = getenv("LOSE");
	size_t size = 0;

	while (count--)
		size += parts[count].iov_len;
	return lose && !strcmp(lose, direction) && size >= LARGE ? size : 0;
}

#define COPY(direction) \
	ssize_t process_vm_##direction##v(pid_t pid, const struct iovec *local, \
					  unsigned long locals, const struct iovec *remote, \
					  unsigned long remotes, unsigned long flags) \
	{ \
		ssize_t size = lost_size(#direction, local, locals); \
\
		return size ? size : \
			      syscall(SYS_process_vm_##direction##v, pid, local, locals, remote, \
				      remotes, flags); \
	}

COPY(read)
COPY(write)
