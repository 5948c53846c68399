// SPDX-License-Identifier: BSD-2-Clause
#include "core/residents.h"

static struct ibx_list residents = { &residents, &residents };

void ibx_resident_add(struct ibx_resident *resident)
{
	resident->driver = pthread_self();
	ibx_lock_lists();
	ibx_list_append(&residents, &resident->list);
	ibx_unlock_lists();
}

void ibx_resident_remove(struct ibx_resident *resident)
{
	ibx_lock_lists();
	ibx_list_remove(&resident->list);
	ibx_unlock_lists();
}

bool ibx_resident_needs_caller(uint64_t key)
{
	bool needs = false;

	ibx_lock_lists();
	IBX_LIST_FOREACH(at, &residents) {
		const struct ibx_resident *resident = (struct ibx_resident *)at;

		needs |= resident->key == key && pthread_equal(resident->driver, pthread_self());
	}
	ibx_unlock_lists();
	return needs;
}
