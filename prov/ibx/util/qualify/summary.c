// SPDX-License-Identifier: BSD-2-Clause
#include "summary.h"

#include <stdio.h>
#include <string.h>

#include "../report.h"

enum { RESULT_WIDTH = 11, ID_WIDTH = 34 };

static double number_at(json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static const char *known_at(json_t *object, const char *key)
{
	return *string_at(object, key) ? string_at(object, key) : "unknown";
}

static void print_device(json_t *host)
{
	printf("  device:   %s (%s:%s), driver %s, firmware %s\n", known_at(host, "device"),
	       known_at(host, "vendor_id"), known_at(host, "device_id"), known_at(host, "driver"),
	       known_at(host, "firmware"));
	printf("  link:     %s, %g Gb/s, MTU %lld, address %s\n", known_at(host, "link_layer"),
	       number_at(host, "bits_per_second") / 1e9, integer_at(host, "mtu"),
	       known_at(host, "address"));
}

static void print_host(const char *title, json_t *host)
{
	json_t *setting;
	size_t i;

	if (!host)
		return;
	printf("%s\n  versions: ibx %s, libfabric %s, %s\n", title, known_at(host, "version"),
	       known_at(host, "libfabric"), known_at(host, "verbs"));
	printf("  plug-in:  %s\n  kernel:   %s\n", known_at(host, "plugin"),
	       known_at(host, "kernel"));
	if (json_object_get(host, "device"))
		print_device(host);
	if (json_is_integer(json_object_get(host, "locked_memory")))
		printf("  lockable: %lld KiB\n", integer_at(host, "locked_memory") / 1024);
	else
		puts("  lockable: unlimited");
	json_array_foreach(json_object_get(host, "settings"), i, setting)
		if (json_is_string(setting))
			printf("  setting:  %s\n", json_string_value(setting));
	putchar('\n');
}

static void print_sizes(json_t *sizes)
{
	size_t count = json_array_size(sizes);

	printf(" %zu sizes, %lld to %lld bytes", count,
	       json_integer_value(json_array_get(sizes, 0)),
	       json_integer_value(json_array_get(sizes, count - 1)));
}

static void print_figures(json_t *check)
{
	if (json_array_size(json_object_get(check, "sizes")))
		print_sizes(json_object_get(check, "sizes"));
	if (json_object_get(check, "bytes"))
		printf(": %lld bytes", integer_at(check, "bytes"));
	if (json_object_get(check, "milliseconds"))
		printf(": after %.1f ms", number_at(check, "milliseconds"));
	if (json_object_get(check, "microseconds"))
		printf(" %9.2f us", number_at(check, "microseconds"));
	if (json_object_get(check, "bytes_per_second"))
		printf(" %9.1f MB/s", number_at(check, "bytes_per_second") / 1e6);
	if (json_object_get(check, "times_verbs"))
		printf(", %.2f times that of plain verbs", number_at(check, "times_verbs"));
}

static bool has_result(json_t *check, const char *result)
{
	return !strcmp(string_at(check, "result"), result);
}

/* The error of a check that ran can be long, and has a line of its own. */
static void print_entry(json_t *check)
{
	bool went_wrong = has_result(check, "failed") || has_result(check, "differs");
	bool ran = went_wrong || has_result(check, "passed");
	const char *remark = string_at(check, ran ? "claim" : "error");
	bool is_bare = !*remark && (went_wrong || json_object_size(check) <= 2);

	printf("%-*s %-*s%s%s", RESULT_WIDTH,
	       has_result(check, "failed") ? "FAILED" : string_at(check, "result"),
	       is_bare ? 0 : ID_WIDTH, string_at(check, "id"), *remark ? " " : "", remark);
	if (went_wrong)
		printf("\n%*s   %s", RESULT_WIDTH, "", string_at(check, "error"));
	else
		print_figures(check);
	putchar('\n');
}

static int count_results(json_t *report, const char *result)
{
	json_t *check;
	int count = 0;
	size_t i;

	json_array_foreach(json_object_get(report, "checks"), i, check)
		count += has_result(check, result);
	return count;
}

static void print_verdict(json_t *report)
{
	printf("\nIn %.1f s: %d passed, %d failed, %d skipped, %d not offered; traits that differ: %d.\n",
	       number_at(report, "seconds"), count_results(report, "passed"),
	       count_results(report, "failed"), count_results(report, "skipped"),
	       count_results(report, "not offered"), count_results(report, "differs"));
	if (!json_is_true(json_object_get(report, "passed")))
		puts("ibx does not qualify here. ibx_info without options looks for faults of the set-up;\n"
		     "if it finds none, attach this report to a bug.");
	else if (*string_at(report, "only"))
		printf("No check of \"%s\" failed. The others did not run.\n",
		       string_at(report, "only"));
	else
		puts("ibx qualifies here.");
}

void print_qualification(json_t *report)
{
	json_t *check;
	size_t i;

	print_host("This host", json_object_get(report, "local"));
	print_host("The listener's host", json_object_get(report, "peer"));
	json_array_foreach(json_object_get(report, "checks"), i, check)
		print_entry(check);
	print_verdict(report);
}
