// SPDX-License-Identifier: BSD-2-Clause
#include "settings.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "compiler.h"
#include "log.h"
#include "quantity.h"

#define PREFIX "FI_IBX_"
#define SPACES " \t\r\n"
#define SECONDS(count) (UINT64_C(1000) * (count))
#define DAYS(count) SECONDS(86400 * (count))

enum { TEXT_SIZE = 512 };

struct ibx_settings ibx_settings;

struct setting {
	const char *name, *fallback;
	/* Stores the value. If the text is wrong it returns false, and may have stored anything. */
	bool (*take)(const struct setting *setting, const char *text);
	void *value;
	uint64_t least, most;
	/* What a right value is. */
	const char *expected;
	const char *help;
};

static bool is_in_bounds(const struct setting *setting, uint64_t value)
{
	return value >= setting->least && value <= setting->most;
}

static bool take_size(const struct setting *setting, const char *text)
{
	uint64_t *value = setting->value;

	return ibx_parse_size(text, value) && is_in_bounds(setting, *value);
}

static bool take_time(const struct setting *setting, const char *text)
{
	uint64_t *value = setting->value;

	return ibx_parse_duration(text, value) && is_in_bounds(setting, *value);
}

static bool is_word(const char *text, const char *word)
{
	size_t length = strlen(word);

	text += strspn(text, SPACES);
	return !strncasecmp(text, word, length) && !text[length + strspn(text + length, SPACES)];
}

static bool take_switch(const struct setting *setting, const char *text)
{
	static const char *const words[] = { "0",    "1",  "off", "on", "false",
					     "true", "no", "yes", "n",	"y" };

	for (size_t i = 0; i < ibx_count(words); i++) {
		*(bool *)setting->value = i % 2;
		if (is_word(text, words[i]))
			return true;
	}
	return false;
}

static bool take_ports(const struct setting *setting, const char *text)
{
	uint64_t first = 0, last = 0;

	if (!is_word(text, "any") &&
	    (!ibx_parse_range(text, &first, &last) || first > last ||
	     !is_in_bounds(setting, first) || !is_in_bounds(setting, last)))
		return false;
	*(struct ibx_port_range *)setting->value = (struct ibx_port_range){ first, last };
	return true;
}

/* As in the lists of Open MPI and UCX, one ^ excludes all the names that follow it. */
static bool take_names(const struct setting *setting, const char *text)
{
	struct ibx_names *names = setting->value;
	bool excluding = false, named = false;
	size_t length;

	names->count = names->chosen = 0;
	if (is_word(text, "all"))
		return true;
	for (; *(text += strspn(text, "," SPACES)); text += length) {
		named = *text != '^';
		if (!named) {
			excluding = true;
			length = 1;
			continue;
		}
		length = strcspn(text, "," SPACES);
		/* Other programs' lists give these a meaning, and no name has them. */
		if (strcspn(text, "^;=/\"'") < length || *text == '!' || length >= IBX_NAME_SIZE ||
		    names->count == IBX_NAME_LIMIT)
			return false;
		snprintf(names->at[names->count++], IBX_NAME_SIZE, "%.*s", (int)length, text);
		names->chosen += !excluding;
	}
	return named;
}

bool ibx_name_matches(const char *pattern, const char *name)
{
	return !fnmatch(pattern, name, FNM_CASEFOLD);
}

static const struct setting settings[] = {
	{ "DEVICES", "all", take_names, &ibx_settings.devices, 0, 0,
	  "a list of up to 32 names, such as mlx5_0,mlx5_1:2 or mlx5_*,^mlx5_3",
	  "The devices, or device:port, that ibx may use. Those after a ^ are excluded" },
	{ "INTERFACES", "all", take_names, &ibx_settings.interfaces, 0, 0,
	  "a list of up to 32 names, such as ib0,ib1 or ^eth*",
	  "The network interfaces whose addresses ibx may use. Those after a ^ are excluded" },
	{ "PORT_RANGE", "any", take_ports, &ibx_settings.ports, 1, UINT16_MAX,
	  "a range within 1-65535, such as 20000-20999",
	  "The rdma_cm ports at which endpoints listen, unless their application names one" },
	{ "PEER_TIMEOUT", "10s", take_time, &ibx_settings.peer_timeout, SECONDS(1), DAYS(1),
	  "a time from 1s to 24h",
	  "The time within which operations fail once their peer's device has stopped answering. A peer that is only slow or stopped is never given up" },
	{ "CONNECT_TIMEOUT", "10min", take_time, &ibx_settings.connect_timeout, SECONDS(1),
	  DAYS(30), "a time from 1s to 720h",
	  "The time for which a peer may leave a connection request unanswered" },
	{ "UNEXPECTED_LIMIT", "1G", take_size, &ibx_settings.unexpected_limit, 0, UINT64_MAX,
	  "a size such as 64k",
	  "The memory in which an RDM endpoint keeps messages that no receive has matched, and entries for which its completion queue is too small. Beyond it, a peer that adds to them is held back. Nothing is dropped, and other peers go on" },
	{ "CACHE_SIZE", "4G", take_size, &ibx_settings.cache_size, 0, UINT64_MAX,
	  "a size such as 64k",
	  "The memory that a process keeps registered between transfers, and never more than half of the locked-memory limit. 0 turns the cache off" },
	{ "CACHE_ENTRIES", "1024", take_size, &ibx_settings.cache_entries, 0, 65536,
	  "a count up to 65536", "The registrations that a process keeps between transfers" },
	{ "CACHE_LIFETIME", "10s", take_time, &ibx_settings.cache_lifetime, 1, DAYS(1),
	  "a time from 1ms to 24h",
	  "The time for which a registration is kept after the last transfer of all its bytes began" },
	{ "STATISTICS", "off", take_switch, &ibx_settings.statistics, 0, 0, "on or off",
	  "Whether each endpoint prints its statistics on standard error when it closes" },
};

static bool is_setting(const char *variable)
{
	if (strncmp(variable, PREFIX, strlen(PREFIX)) != 0)
		return false;
	for (const struct setting *at = settings; at < settings + ibx_count(settings); at++)
		if (!strcmp(at->name, variable + strlen(PREFIX)))
			return true;
	return false;
}

static void name_misspelt(void (*complain)(const char *variable, const char *complaint))
{
	char variable[TEXT_SIZE / 2], complaint[TEXT_SIZE];

	for (char **entry = environ; entry && *entry; entry++) {
		if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
			continue;
		snprintf(variable, sizeof(variable), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (is_setting(variable))
			continue;
		snprintf(complaint, sizeof(complaint),
			 "%s is no setting, and is ignored; fi_info -g IBX lists them", variable);
		complain(variable, complaint);
	}
}

void ibx_settings_load(void (*complain)(const char *variable, const char *complaint))
{
	char variable[TEXT_SIZE / 8], complaint[TEXT_SIZE];

	name_misspelt(complain);
	for (const struct setting *at = settings; at < settings + ibx_count(settings); at++) {
		char *text = NULL;

		fi_param_define(&ibx_provider, at->name, FI_PARAM_STRING,
				"%s. It is %s (default: %s)", at->help, at->expected, at->fallback);
		fi_param_get(&ibx_provider, at->name, &text);
		if (text && at->take(at, text))
			continue;
		at->take(at, at->fallback);
		if (!text)
			continue;
		snprintf(variable, sizeof(variable), PREFIX "%s", at->name);
		snprintf(complaint, sizeof(complaint), "%s: \"%.200s\" is not %s; using %s",
			 variable, text, at->expected, at->fallback);
		complain(variable, complaint);
	}
}

/* Not through the log, which is silent unless it is asked for. */
static void print_complaint(const char *variable, const char *complaint)
{
	fprintf(stderr, "ibx: %s\n", complaint);
}

void ibx_settings_read(void)
{
	ibx_settings_load(print_complaint);
}
