/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts the occasions for each fault, and decides which of them strike. */
#include "fault.h"

#include <inttypes.h>

#include "report.h"

static _Atomic uint64_t occasions[SV_FAULTS];

uint32_t sv_fault_draw(enum sv_fault fault, const char *what)
{
	const struct sv_trigger *trigger = &sv_settings.faults[fault];
	uint64_t occasion = atomic_fetch_add(&occasions[fault], 1) + 1;
	uint64_t draw = sv_mix(sv_mix(sv_mix(sv_settings.seed) + fault) + occasion);
	const struct sv_option *option = sv_options;

	if (occasion != trigger->nth && draw % SV_CERTAIN >= trigger->chance)
		return 0;
	if (what) {
		while (option->value != trigger)
			option++;
		sv_report("planted fault in %s: --%s %" PRIu64 " --seed %" PRIu64, what,
			  option->name, occasion, sv_settings.seed);
	}
	return (draw >> 33) + 1;
}

void sv_fault_reset(void)
{
	for (int fault = 0; fault < SV_FAULTS; fault++)
		occasions[fault] = 0;
}
