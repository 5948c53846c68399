// SPDX-License-Identifier: BSD-2-Clause
#include "settings.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "compiler.h"
#include "log.h"
#include "quantity.h"

#define PREFIX "FI_IBX_"
#define SECONDS(count) (UINT64_C(1000) * (count))
#define DAYS(count) SECONDS(86400 * (count))

struct ibx_settings ibx_settings;

static const struct setting {
	const char *name, *fallback;
	uint64_t *value;
	bool (*parse)(const char *text, uint64_t *value);
	uint64_t least, most;
	/* What a wrong value is not. */
	const char *expected;
	const char *help;
} settings[] = {
	{ "PEER_TIMEOUT", "10s", &ibx_settings.peer_timeout, ibx_parse_duration, SECONDS(1),
	  DAYS(1), "a time from 1s to 24h",
	  "Time within which operations fail once their peer's device has stopped answering" },
	{ "CONNECT_TIMEOUT", "10min", &ibx_settings.connect_timeout, ibx_parse_duration, SECONDS(1),
	  DAYS(30), "a time from 1s to 720h",
	  "Time for which a peer may leave a connection request unanswered" },
	{ "UNEXPECTED_LIMIT", "1G", &ibx_settings.unexpected_limit, ibx_parse_size, 0, UINT64_MAX,
	  "a size such as 64k",
	  "Memory in which an RDM endpoint keeps messages that no receive has matched. Beyond it their senders are held back" },
	{ "CACHE_SIZE", "4G", &ibx_settings.cache_size, ibx_parse_size, 0, UINT64_MAX,
	  "a size such as 64k",
	  "Memory that a process keeps registered between transfers, within half of the locked-memory limit. 0 turns the cache off" },
	{ "CACHE_ENTRIES", "1024", &ibx_settings.cache_entries, ibx_parse_size, 0, 65536,
	  "a count up to 65536", "Registrations that a process keeps between transfers" },
	{ "CACHE_LIFETIME", "10s", &ibx_settings.cache_lifetime, ibx_parse_duration, 1, DAYS(1),
	  "a time from 1ms to 24h",
	  "Time for which a registration is kept after the last transfer of all its bytes began" },
};

static bool take(const struct setting *setting, const char *text)
{
	return setting->parse(text, setting->value) && *setting->value >= setting->least &&
	       *setting->value <= setting->most;
}

static bool is_setting(const char *name, size_t length)
{
	for (const struct setting *at = settings; at < settings + ibx_count(settings); at++)
		if (strlen(at->name) == length && !strncmp(at->name, name, length))
			return true;
	return false;
}

static void name_misspelt(void)
{
	for (char **variable = environ; variable && *variable; variable++) {
		int length = strcspn(*variable, "="), prefix = strlen(PREFIX);

		if (!strncasecmp(*variable, PREFIX, prefix) &&
		    (strncmp(*variable, PREFIX, prefix) != 0 ||
		     !is_setting(*variable + prefix, length - prefix)))
			fprintf(stderr,
				"ibx: %.*s is no setting, and is ignored; fi_info -g IBX lists them\n",
				length, *variable);
	}
}

void ibx_settings_read(void)
{
	name_misspelt();
	for (const struct setting *at = settings; at < settings + ibx_count(settings); at++) {
		char *text = NULL;

		fi_param_define(&ibx_provider, at->name, FI_PARAM_STRING, "%s (default: %s)",
				at->help, at->fallback);
		fi_param_get(&ibx_provider, at->name, &text);
		if (text && take(at, text))
			continue;
		/* Not through the log, which is silent unless it is asked for. */
		if (text)
			fprintf(stderr, "ibx: " PREFIX "%s: \"%s\" is not %s; using %s\n", at->name,
				text, at->expected, at->fallback);
		take(at, at->fallback);
	}
}
