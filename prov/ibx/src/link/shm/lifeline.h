/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A send must not succeed once its peer is dead, and has no time to ask the kernel. So each process
 * shows its peers a *lifeline*: a robust mutex that one of its threads holds, and that the kernel
 * marks when that thread ends. If it is marked, a peer asks the link's socket whether the whole
 * process has gone. If it has not, it soon has another thread take the mutex.
 */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "compiler.h"

/* Returns the descriptor of the process's lifeline, or a negative code. It counts its users. */
int ibx_lifeline_open(void);
void ibx_lifeline_close(void);

/* Has the calling thread hold it, if its holder has ended. Follows ibx_lifeline_open(). */
void ibx_lifeline_hold(void);

IBX_INLINE bool ibx_lifeline_is_held(const _Atomic uint32_t *lifeline)
{
	return likely(!(*lifeline & FUTEX_OWNER_DIED));
}
