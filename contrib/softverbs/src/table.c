/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A freed number rests until several more have been freed, so that a stale one seldom names a new
 * object, while the slots in use stay dense and the memory behind them stays flat.
 */
#include "table.h"

#include <string.h>

enum { RESTING = 64 };

bool sv_table_add(struct sv_table *table, void *object, uint32_t *slot)
{
	if (table->free_count <= RESTING && table->used < table->capacity) {
		*slot = table->used++;
	} else if (table->free_count) {
		*slot = table->oldest_free;
		table->oldest_free = table->slots[*slot].next_free;
		table->free_count--;
	} else {
		return false;
	}
	table->slots[*slot].object = object;
	return true;
}

void sv_table_remove(struct sv_table *table, uint32_t slot)
{
	table->slots[slot].object = NULL;
	if (table->free_count++)
		table->slots[table->newest_free].next_free = slot;
	else
		table->oldest_free = slot;
	table->newest_free = slot;
}

void sv_table_clear(struct sv_table *table)
{
	memset(table->slots, 0, table->used * sizeof(*table->slots));
	table->used = 0;
	table->free_count = 0;
}
