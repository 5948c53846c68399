/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets a benchmark measure ibx's registration cache on a kernel where the default is to have none.
 */
#ifndef FT_GUARDS_H
#define FT_GUARDS_H

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/report.h"

/* Has madvise() refuse MADV_GUARD_INSTALL from now on, as it does before Linux 6.13. */
static inline void ft_refuse_guards(void)
{
	enum { GUARD_INSTALL = 102 };
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GUARD_INSTALL, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules }))
		ft_fail("cannot install a seccomp filter");
}

#endif
