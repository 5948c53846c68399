// SPDX-License-Identifier: BSD-2-Clause
#include "cache/memlock.h"

#include <linux/capability.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compiler.h"
#include "user_namespace.h"

static atomic_size_t pinned;

/* The root of a user namespace has the capability too, but the kernel does not honour it there. */
static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	syscall(SYS_capget, &header, sets);
	return sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK) &&
	       !ibx_is_in_user_namespace();
}

size_t ibx_lockable_size(void)
{
	struct rlimit limit;

	return may_lock_any_amount() || getrlimit(RLIMIT_MEMLOCK, &limit) ? SIZE_MAX :
									    limit.rlim_cur;
}

size_t ibx_memlock_share(void)
{
	size_t quarter = ibx_lockable_size() / 4;

	return (quarter - ibx_min(pinned, quarter)) / 2;
}

bool ibx_memlock_can_spare(size_t size)
{
	return pinned + size <= ibx_lockable_size() / 8 * 3;
}

void ibx_memlock_count(ssize_t size)
{
	pinned += size;
}
