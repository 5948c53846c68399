/* SPDX-License-Identifier: BSD-2-Clause */
/* Numbers for objects. The device lock must be held to add or remove one. */
#ifndef SV_TABLE_H
#define SV_TABLE_H

#include "base.h"

struct sv_table_slot {
	void *object;
	uint32_t next_free;
};

struct sv_table {
	struct sv_table_slot *slots;
	uint32_t capacity;
	/* No slot from here on has ever held an object. */
	uint32_t used;
	uint32_t free_count;
	uint32_t oldest_free;
	uint32_t newest_free;
};

/* Returns false when the table is full. */
bool sv_table_add(struct sv_table *table, void *object, uint32_t *slot);
void sv_table_remove(struct sv_table *table, uint32_t slot);
void sv_table_clear(struct sv_table *table);

static inline void *sv_table_get(const struct sv_table *table, uint32_t slot)
{
	return slot < table->capacity ? table->slots[slot].object : NULL;
}

#endif
