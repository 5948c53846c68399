// SPDX-License-Identifier: BSD-2-Clause
/* ibx_info(1): reads the options, runs one of four modes, and prints its report. */
#include <err.h>
#include <getopt.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "diagnosis.h"
#include "print.h"
#include "qualify/checks.h"
#include "qualify/qualify.h"
#include "qualify/summary.h"
#include "quantity.h"
#include "report.h"
#include "warnings.h"

#define DEFAULT_PORT "18600"

enum { EXIT_USAGE = 2, DEFAULT_TIMEOUT_MS = 10000, LONGEST_TIMEOUT_MS = 86400000 };

static const char usage[] =
	"Usage: ibx_info [--json]\n"
	"       ibx_info --check [HOST] [OPTION]...\n"
	"       ibx_info --qualify [HOST] [OPTION]...\n"
	"       ibx_info --listen ADDRESS [OPTION]...\n"
	"Lists the RDMA devices and what ibx offers on them, and says what stops or slows it.\n\n"
	"  -c, --check         verify and time a message, a write, a read and an atomic:\n"
	"                      on this host, or to ibx_info --listen on HOST\n"
	"  -q, --qualify       try every endpoint, protocol and size, what ibx assumes of the device,\n"
	"                      and a peer's death, and measure speed: on this host, or to HOST\n"
	"  -o, --only PATTERN  with --qualify, only those checks, such as rdm or '*/write*'\n"
	"  -l, --listen        serve one --check or --qualify, at that address of this host\n"
	"  -p, --port PORT     the listener's port (" DEFAULT_PORT "); with 0, --listen picks one\n"
	"  -t, --timeout TIME  how long to wait for each answer (10s)\n"
	"  -j, --json          print JSON\n"
	"  -h, --help\n"
	"  -V, --version\n\n"
	"The status is 0 if ibx can run or the check passed, 1 if not, and 2 for a wrong option.\n";

struct options {
	bool check, qualify, listen, json;
	const char *host, *only;
	char port[sizeof("65535")];
	int timeout;
};

static void read_port(struct options *options, const char *argument)
{
	uint64_t port, last;

	if (!ibx_parse_range(argument, &port, &last) || port != last || port > UINT16_MAX)
		errx(EXIT_USAGE, "--port: \"%s\" is not a number from 0 to 65535", argument);
	snprintf(options->port, sizeof(options->port), "%u", (uint16_t)port);
}

static void read_timeout(struct options *options, const char *argument)
{
	uint64_t timeout;

	if (!ibx_parse_duration(argument, &timeout) || !timeout || timeout > LONGEST_TIMEOUT_MS)
		errx(EXIT_USAGE, "--timeout: \"%s\" is not a time from 1ms to 24h", argument);
	options->timeout = timeout;
}

static void read_flags(struct options *options, int argc, char **argv)
{
	static const struct option flags[] = {
		{ "check", optional_argument, NULL, 'c' },
		{ "qualify", optional_argument, NULL, 'q' },
		{ "only", required_argument, NULL, 'o' },
		{ "listen", optional_argument, NULL, 'l' },
		{ "port", required_argument, NULL, 'p' },
		{ "timeout", required_argument, NULL, 't' },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (int flag; (flag = getopt_long(argc, argv, "cqo:lp:t:jhV", flags, NULL)) != -1;) {
		switch (flag) {
		case 'c':
		case 'q':
		case 'l':
			options->check |= flag == 'c';
			options->qualify |= flag == 'q';
			options->listen |= flag == 'l';
			options->host = optarg;
			break;
		case 'o':
			options->only = optarg;
			break;
		case 'p':
			read_port(options, optarg);
			break;
		case 't':
			read_timeout(options, optarg);
			break;
		case 'j':
			options->json = true;
			break;
		case 'h':
			fputs(usage, stdout);
			exit(EXIT_SUCCESS);
		case 'V':
			puts("ibx_info (ibx) " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "--help lists the options");
		}
	}
}

static void refuse_wrong_modes(const struct options *options)
{
	if (options->check && options->qualify)
		errx(EXIT_USAGE, "give either --check or --qualify");
	if ((options->check || options->qualify) && options->listen)
		errx(EXIT_USAGE, "give --%s on one host, and --listen on the other",
		     options->check ? "check" : "qualify");
	if (options->only && !options->qualify)
		errx(EXIT_USAGE, "--only goes with --qualify");
	if (!checks_count(options->only))
		errx(EXIT_USAGE, "--only: no check is called \"%s\"; a report lists them",
		     options->only);
}

static void read_options(struct options *options, int argc, char **argv)
{
	const char *colon;

	read_flags(options, argc, argv);
	if (optind < argc && !options->host &&
	    (options->check || options->qualify || options->listen))
		options->host = argv[optind++];
	if (optind < argc)
		errx(EXIT_USAGE, "unexpected argument \"%s\"; --help shows the usage",
		     argv[optind]);
	refuse_wrong_modes(options);
	if (options->listen && !options->host)
		errx(EXIT_USAGE, "--listen needs an address; ibx_info without options lists them");
	if (*options->port && !options->host)
		errx(EXIT_USAGE,
		     "--port goes with --listen ADDRESS, --check HOST or --qualify HOST");
	colon = options->host ? strchr(options->host, ':') : NULL;
	if (colon && !strchr(colon + 1, ':'))
		errx(EXIT_USAGE, "\"%s\" is no host; give the port with --port", options->host);
	if (!*options->port)
		snprintf(options->port, sizeof(options->port), DEFAULT_PORT);
}

int main(int argc, char **argv)
{
	struct options options = { .timeout = DEFAULT_TIMEOUT_MS };
	void (*print)(json_t *) = print_check;
	bool good;

	read_options(&options, argc, argv);
	/* Both ends may be on one host, and it is the device that is to be qualified. */
	if (options.qualify)
		setenv("FI_IBX_TRANSPORTS", "rc", true);
	report_set("version", text(PACKAGE_VERSION));
	report_set("libfabric", text("%d.%d", FI_MAJOR(fi_version()), FI_MINOR(fi_version())));
	if (options.qualify) {
		good = qualify(&(struct qualify_options){ options.host, options.port, options.only,
							  options.timeout });
		report_set("passed", json_boolean(good));
		print = print_qualification;
	} else if (options.check || options.listen) {
		good = (options.check ? check_connect : check_listen)(options.host, options.port,
								      options.timeout);
		report_set("passed", json_boolean(good));
	} else {
		warnings_catch();
		good = diagnose(options.timeout);
		print = print_diagnosis;
	}
	if (options.json) {
		json_dumpf(report_get(), stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
		putchar('\n');
	} else {
		print(report_get());
	}
	if (fflush(stdout) || ferror(stdout))
		err(EXIT_FAILURE, "cannot write the report");
	return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
