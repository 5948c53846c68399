// SPDX-License-Identifier: BSD-2-Clause
#include "warnings.h"

#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAUGHT_SIZE = 1024 };

/* The registration cache's threads log too. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char caught[CAUGHT_SIZE];
static const char *asked_level;

static int is_enabled(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsystem, uint64_t flags)
{
	return !strcmp(provider->name, "ibx") &&
	       (level == FI_LOG_WARN || (asked_level && strcasecmp(asked_level, "warn") != 0));
}

static void catch_line(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsystem, const char *function, int line,
		       const char *message)
{
	size_t length = strcspn(message, "\n"), used;

	if (asked_level)
		fprintf(stderr, "ibx: %s", message);
	pthread_mutex_lock(&lock);
	used = strlen(caught);
	if (level == FI_LOG_WARN && !memmem(caught, used, message, length))
		snprintf(caught + used, sizeof(caught) - used, "%s%.*s", used ? "; " : "",
			 (int)length, message);
	pthread_mutex_unlock(&lock);
}

void warnings_catch(void)
{
	static struct fi_ops_log ops = { .enabled = is_enabled, .log = catch_line };
	static struct fid_logging logging = { .ops = &ops };
	static bool started;
	struct fi_info *providers;

	if (started)
		return;
	started = true;
	asked_level = getenv("FI_LOG_LEVEL");
	if (!fi_getinfo(fi_version(), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers))
		fi_freeinfo(providers);
	fi_import_log(fi_version(), 0, &logging);
}

const char *warnings_take(void)
{
	static char taken[CAUGHT_SIZE];

	pthread_mutex_lock(&lock);
	memcpy(taken, caught, sizeof(taken));
	*caught = '\0';
	pthread_mutex_unlock(&lock);
	return taken;
}
