/* SPDX-License-Identifier: BSD-2-Clause */
/* Inside a user namespace, neither a capability nor a user's number means what it does outside. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

static inline bool ibx_is_in_user_namespace(void)
{
	const ino_t first_namespace = 0xeffffffd;
	struct stat users;

	return !stat("/proc/self/ns/user", &users) && users.st_ino != first_namespace;
}
