/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Planted faults. Whether one strikes depends only on the seed, its kind and how many occasions of
 * that kind the process has met, so the same calls meet the same faults.
 */
#ifndef SV_FAULT_H
#define SV_FAULT_H

#include "settings.h"

uint32_t sv_fault_draw(enum sv_fault fault, const char *what);
void sv_fault_reset(void);

/*
 * Counts one occasion. Returns 0, or a seeded positive number when the fault strikes. The strike is
 * reported unless what is NULL.
 */
static inline uint32_t sv_fault(enum sv_fault fault, const char *what)
{
	return __builtin_expect(sv_settings.faults[fault].enabled, 0) ? sv_fault_draw(fault, what) :
									0;
}

#endif
