/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways in which other pages come to be at a buffer's address. */
#pragma once

#include <sys/mman.h>

#include "transfer.h"

#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)

/* Its buffers have BUFFER_SIZE bytes. */
struct replacement {
	const char *name;
	uint8_t *(*make)(void);
	void (*replace)(uint8_t *bytes);
	/* It only frees, and the next buffer is likely to have the same address. */
	bool frees;
	/* The kernel sends no event for it. */
	bool is_silent;
};

extern const struct replacement replacements[12];

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own heap, whatever a sanitizer puts first. */
void *__libc_malloc(size_t size);
void __libc_free(void *bytes);
int __libc_mallopt(int parameter, int value);
/* NOLINTEND(bugprone-reserved-identifier) */

uint8_t *make_mapping(void);
void map_afresh(uint8_t *bytes);
void discard_page(uint8_t *bytes);
