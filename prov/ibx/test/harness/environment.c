// SPDX-License-Identifier: BSD-2-Clause
#include "environment.h"

#include <stdlib.h>
#include <string.h>

#include "check.h"

bool transports_are_mixed;

void turn_background_off(void)
{
	must(setenv("FI_IBX_BACKGROUND", "off", true));
	/* With no UD, a peer that does nothing could not make room for another. */
	must(unsetenv("FI_IBX_CONNECTIONS"));
}

void turn_background_on(void)
{
	must(unsetenv("FI_IBX_BACKGROUND"));
}

void use_rc(void)
{
	use_transports("rc");
}

void use_shm(void)
{
	must(unsetenv("FI_IBX_TRANSPORTS"));
	must(unsetenv("IBX_TEST_MIXED"));
	transports_are_mixed = false;
}

void use_transports(const char *list)
{
	must(setenv("FI_IBX_TRANSPORTS", list, true));
	must(unsetenv("FI_IBX_CONNECTIONS"));
}

void leave_out_ud(void)
{
	use_transports(uses_shm() ? "shm,rc" : "rc");
}

bool uses(const char *transport)
{
	const char *transports = getenv("FI_IBX_TRANSPORTS");

	return !transports || strstr(transports, transport);
}
