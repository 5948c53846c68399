// SPDX-License-Identifier: BSD-2-Clause
#include "core/residents.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibx_list residents = { &residents, &residents };

void ibx_resident_add(struct ibx_resident *resident)
{
	resident->driver = pthread_self();
	pthread_mutex_lock(&lock);
	ibx_list_append(&residents, &resident->list);
	pthread_mutex_unlock(&lock);
}

void ibx_resident_remove(struct ibx_resident *resident)
{
	pthread_mutex_lock(&lock);
	ibx_list_remove(&resident->list);
	pthread_mutex_unlock(&lock);
}

bool ibx_resident_needs_caller(uint64_t key)
{
	bool needs = false;

	pthread_mutex_lock(&lock);
	IBX_LIST_FOREACH(at, &residents) {
		const struct ibx_resident *resident = (struct ibx_resident *)at;

		needs |= resident->key == key && pthread_equal(resident->driver, pthread_self());
	}
	pthread_mutex_unlock(&lock);
	return needs;
}
