/* SPDX-License-Identifier: BSD-2-Clause */
/* The process that reads a userfaultfd for cache/monitor.h, and the ring that it fills. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "cache/monitor.h"

enum { IBX_READER_RING = 4096 };

struct ibx_reader {
	/*
	 * The userfaultfd, an eventfd that tells of new entries, and a pipe that stops the process.
	 */
	int events, news, stop[2];
	/* Its parent, which does nothing but wait for it. */
	pthread_t thread;
	sem_t started;
	int error;

	/* Odd while events may have been read that are not yet in the ring. */
	atomic_uint passes;
	atomic_uint head, tail;
	/* Events have been lost, and may have been about any address. */
	atomic_bool overflowed;
	struct ibx_page_event {
		struct ibx_range range;
		enum ibx_change change;
	} ring[IBX_READER_RING];
};

/* The descriptors must be open. Returns 0, or an errno. */
int ibx_reader_start(struct ibx_reader *reader);
void ibx_reader_stop(struct ibx_reader *reader);
