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
static bool blamed_a_comma;

static void note_complaint(const char *variable, const char *complaint)
{
	check(strstr(complaint, variable));
	blamed_a_comma = strstr(complaint, "comma is ambiguous");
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

static void check_transports(void)
{
	enum { SHM = 1 << IBX_TRANSPORT_SHM, RC = 1 << IBX_TRANSPORT_RC };
	enum { UD = 1 << IBX_TRANSPORT_UD, ALL = SHM | RC | UD };
	static const struct {
		const char *text;
		unsigned int transports;
	} right[] = { { "shm", SHM }, { " RC\n", RC },	   { "rc, shm", SHM | RC },
		      { "All", ALL }, { "^shm", RC | UD }, { "*,^rc", SHM | UD },
		      { "Ud", UD },   { "shm,", SHM } };
	static const char *const wrong[] = {
		"", "smh", "rc,tcp", "^shm,rc,ud", "shm,^shm", "shm;rc"
	};

	FOR_EACH(list, right) {
		check(load("FI_IBX_TRANSPORTS", list->text));
		check_eq(ibx_settings.transports, list->transports);
	}
	FOR_EACH(text, wrong)
		check(!load("FI_IBX_TRANSPORTS", *text) && ibx_settings.transports == ALL);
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

static void check_quantities(void)
{
	static const struct {
		const char *variable;
		const uint64_t *value;
		uint64_t fallback;
		struct reading {
			const char *text;
			uint64_t value;
		} right[16];
		const char *wrong[16];
	} settings[] = {
		{ "FI_IBX_CACHE_SIZE",
		  &ibx_settings.cache_size,
		  4ULL << 30,
		  { { "1048576", 1 << 20 },
		    { "1024k", 1 << 20 },
		    { "1024K", 1 << 20 },
		    { "1MiB", 1 << 20 },
		    { " 1 mb ", 1 << 20 },
		    { "1.5G", 3 << 29 },
		    { " .25 m", 1 << 18 },
		    { "0.0001k", 1 },
		    { "2.000000000000000000000000T", 2ULL << 40 },
		    { "off", 0 },
		    { " None\n", 0 },
		    { "NO", 0 },
		    { "disabled", 0 },
		    { "unlimited", INT64_MAX } },
		  { "", "-1", "1x", "0x10", "99999999999T", "1,5G", "1.024", "1.G", ".", "1.2.3k",
		    "1 .5k", "1. 5k", "1 024", "of", "off on" } },
		{ "FI_IBX_CACHE_ENTRIES",
		  &ibx_settings.cache_entries,
		  1024,
		  { { "1048576", 1 << 20 },
		    { "1.5k", 1536 },
		    { "off", 0 },
		    { "unlimited", 1 << 20 } },
		  { "1048577", "1.5", "1,000" } },
		{ "FI_IBX_UNEXPECTED_LIMIT",
		  &ibx_settings.unexpected_limit,
		  1 << 30,
		  { { "0", 0 },
		    { "1.5k", 1536 },
		    { "off", INT64_MAX },
		    { "Unlimited", INT64_MAX } },
		  { "lots", "16777215.9999999999999999T" } },
		{ "FI_IBX_CONNECT_TIMEOUT",
		  &ibx_settings.connect_timeout,
		  INT64_MAX,
		  { { "10min", 600000 },
		    { "1.5", 1500 },
		    { "0.5 h", 1800000 },
		    { "1.1s", 1100 },
		    { "2d", 172800000 },
		    { " Never ", INT64_MAX },
		    { "none", INT64_MAX } },
		  { "0", "0.5s", "31d", "1,5s", "1.500ms" } },
		{ "FI_IBX_PEER_TIMEOUT",
		  &ibx_settings.peer_timeout,
		  10000,
		  { { "2.5s", 2500 } },
		  { "never", "off" } },
	};

	FOR_EACH(setting, settings) {
		for (const struct reading *right = setting->right; right->text; right++) {
			check(load(setting->variable, right->text));
			check_eq(*setting->value, right->value);
		}
		for (const char *const *text = setting->wrong; *text; text++) {
			check(!load(setting->variable, *text));
			check_eq(*setting->value, setting->fallback);
			check_eq(blamed_a_comma, !!strchr(*text, ','));
		}
	}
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
	check(load("FI_IBX_DEVICES", "any") && !names->count);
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

	/* The plug-in would define the same settings. */
	must(setenv("FI_PROVIDER_PATH", "/nonexistent", true));
	/* libfabric forgets what was defined before its own start. */
	must(fi_getparams(&params, &count));
	fi_freeparams(params);
	check_port_ranges();
	check_transports();
	check_switches();
	check_quantities();
	check_lists();
}
