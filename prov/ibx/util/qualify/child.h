// SPDX-License-Identifier: BSD-2-Clause
/* A process that ends with its parent, and has a socket to it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct child {
	/* 0 and -1 while there is none. */
	pid_t pid;
	int socket;
};

bool child_start(struct child *child, void (*run)(int socket));

/* Kills it, if there is one. Returns how it has ended, as in "it ...". */
const char *child_end(struct child *child);
