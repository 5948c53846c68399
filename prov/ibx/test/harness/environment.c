// SPDX-License-Identifier: BSD-2-Clause
#include "environment.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

bool transports_are_mixed;

/* The plug-in reads its settings once, so a test that changed one later would run without it. */
static void refuse_late_change(const char *name, const char *value)
{
	const char *old = getenv(name);
	bool changes = old && value ? strcmp(old, value) != 0 : old != value;

	if (changes && !fnmatch("FI_IBX_*", name, 0) &&
	    dlopen("libibx-fi.so", RTLD_LAZY | RTLD_NOLOAD))
		fail_at(__FILE__, __LINE__, "%s is changed after the plug-in was loaded", name);
}

int setenv(const char *name, const char *value, int replace)
{
	int (*next)(const char *, const char *, int) = dlsym(RTLD_NEXT, "setenv");

	if (replace || !getenv(name))
		refuse_late_change(name, value);
	return next(name, value, replace);
}

int unsetenv(const char *name)
{
	int (*next)(const char *) = dlsym(RTLD_NEXT, "unsetenv");

	refuse_late_change(name, NULL);
	return next(name);
}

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
