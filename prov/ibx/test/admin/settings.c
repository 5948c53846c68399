// SPDX-License-Identifier: BSD-2-Clause
/* Values as people type them are read rightly, or else named and replaced by the default. */
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../src/settings.h"
#include "../harness/check.h"

/* Whose settings this program's copy of the parser defines. */
struct fi_provider ibx_provider = { .name = "ibx" };

static char complained_of[64];

static void note_complaint(const char *variable, const char *complaint)
{
	check(strstr(complaint, variable));
	snprintf(complained_of, sizeof(complained_of), "%s", variable);
}

/* Returns whether the value was taken. */
static bool load(const char *variable, const char *text)
{
	situation("%s=\"%s\"", variable, text);
	*complained_of = '\0';
	must(setenv(variable, text, true));
	ibx_settings_load(note_complaint);
	must(unsetenv(variable));
	check(!*complained_of || !strcmp(complained_of, variable));
	return !*complained_of;
}

static void check_port_ranges(void)
{
	static const struct {
		const char *text;
		int first, last;
	} right[] = {
		{ "20000-20999", 20000, 20999 }, { " 1 - 65535 ", 1, 65535 },
		{ "7000:7001", 7000, 7001 },	 { "10..19", 10, 19 },
		{ "4000", 4000, 4000 },		 { "ANY", 0, 0 },
	};
	static const char *const wrong[] = { "",	"0",	 "0-9", "9-8",
					     "1-65536", "5-",	 "-5",	"1-2-3",
					     "1,100",	"1k-2k", "1 2", "4294967297" };

	FOR_EACH(range, right) {
		check(load("FI_IBX_PORT_RANGE", range->text));
		check_eq(ibx_settings.ports.first, range->first);
		check_eq(ibx_settings.ports.last, range->last);
	}
	FOR_EACH(text, wrong) {
		check(!load("FI_IBX_PORT_RANGE", *text));
		check(!ibx_settings.ports.first && !ibx_settings.ports.last);
	}
}

static void check_switches(void)
{
	static const char *const on[] = { "1", "ON", " on ", "Yes", "y", "TRUE" };
	static const char *const off[] = { "0", "Off", "no", "N", "false\n" };
	static const char *const wrong[] = { "", "2", "10", "onn", "on off", "yesterday" };

	FOR_EACH(text, on)
		check(load("FI_IBX_STATISTICS", *text) && ibx_settings.statistics);
	FOR_EACH(text, off)
		check(load("FI_IBX_STATISTICS", *text) && !ibx_settings.statistics);
	FOR_EACH(text, wrong)
		check(!load("FI_IBX_STATISTICS", *text) && !ibx_settings.statistics);
}

static void check_sizes(void)
{
	static const char *const right[] = { "1048576", "1024k", "1024K", "1MiB", " 1 mb " };
	static const char *const wrong[] = { "", "-1", "1.5M", "1x", "0x10", "99999999999T" };

	FOR_EACH(text, right)
		check(load("FI_IBX_CACHE_SIZE", *text) && ibx_settings.cache_size == 1 << 20);
	FOR_EACH(text, wrong)
		check(!load("FI_IBX_CACHE_SIZE", *text) && ibx_settings.cache_size == 4ULL << 30);
}

static void check_lists(void)
{
	static const char *const wrong[] = {
		"", ",", "^", "a,^", "!a", "a;b", "a^b", "10.0.0.0/8"
	};
	const struct ibx_names *names = &ibx_settings.devices;
	char text[2 * IBX_NAME_SIZE] = "";

	check(load("FI_IBX_DEVICES", " a* , b:1 ^c,d,"));
	check(names->count == 4 && names->chosen == 2);
	check(!strcmp(names->at[1], "b:1") && !strcmp(names->at[2], "c"));
	check(load("FI_IBX_DEVICES", "All") && !names->count);
	FOR_EACH(list, wrong)
		check(!load("FI_IBX_DEVICES", *list) && !names->count);

	memset(text, 'a', IBX_NAME_SIZE);
	check(!load("FI_IBX_DEVICES", text));
	for (size_t i = 0; i < IBX_NAME_LIMIT; i++)
		snprintf(text + 2 * i, sizeof(text) - 2 * i, "a,b");
	check(!load("FI_IBX_DEVICES", text));
	text[2 * (size_t)IBX_NAME_LIMIT] = '\0';
	check(load("FI_IBX_DEVICES", text) && names->count == IBX_NAME_LIMIT);
}

TEST(settings, each_kind_of_value_is_read_as_typed_or_named_as_wrong)
{
	struct fi_param *params;
	int count;

	/* libfabric forgets what was defined before its own start. */
	must(fi_getparams(&params, &count));
	fi_freeparams(params);
	check_port_ranges();
	check_switches();
	check_sizes();
	check_lists();
}
