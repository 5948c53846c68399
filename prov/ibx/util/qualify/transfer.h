// SPDX-License-Identifier: BSD-2-Clause
/* One transfer from start to end, verified by the CPU of the side that it goes to. */
#pragma once

#include "work.h"

/* The same operation with a new seed, at an offset that is aligned only if the size is. */
struct work work_of_size(struct work work, uint32_t size);

bool transfer(const struct work *work);

/* Reads the peer's word at the offset into arena.result, behind whatever is under way. */
bool read_word(uint32_t offset);

/* Posts the work again and again, with a few under way, until the time is up or one fails. */
bool stream(const struct work *work, int milliseconds, uint64_t *count);
