/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The flush word: eight bytes that a peer may read, to learn that its earlier writes have landed.
 */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

struct ibx_flush_word {
	uint32_t key;
	/* It is 0 unless the device ignores the iova, and always the start of a page. */
	uint64_t address;
};

/* On the wire such an address is the number of its 4 KiB page, little-endian. */
enum { IBX_FLUSH_PAGE_SIZE = 6, IBX_FLUSH_PAGE_SHIFT = 12 };

static inline void ibx_flush_page_write(uint8_t *to, uint64_t address)
{
	memcpy(to, &(uint64_t){ htole64(address >> IBX_FLUSH_PAGE_SHIFT) }, IBX_FLUSH_PAGE_SIZE);
}

static inline uint64_t ibx_flush_page_read(const uint8_t *from)
{
	uint64_t page = 0;

	memcpy(&page, from, IBX_FLUSH_PAGE_SIZE);
	return le64toh(page) << IBX_FLUSH_PAGE_SHIFT;
}
