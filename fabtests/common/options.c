// SPDX-License-Identifier: BSD-2-Clause
#include "common/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/report.h"

#define DEFAULT_PORT "9228"

/* Around the limits of inline data, of an MTU, of eager messages and of segmented ones. */
static const size_t sizes[] = { 0,    1,    8,	   63,	  256,	 4096,	 4097,
				8192, 8193, 32768, 32769, 65537, 1 << 20 };

static void usage(const char *purpose)
{
	printf("Usage: %s [OPTION]...         start the server\n"
	       "       %s [OPTION]... SERVER  run the client against the address SERVER\n"
	       "%s\n\n"
	       "  -p PROVIDER  the provider's exact name (ibx)\n"
	       "  -d DOMAIN    the device\n"
	       "  -e TYPE      the endpoint type: msg or rdm (msg)\n"
	       "  -S SIZE      bytes in a transfer, such as 100, 64k or 2m, or all (all)\n"
	       "  -I COUNT     repetitions of each transfer (10)\n"
	       "  -v           verify the data; always on\n"
	       "  -s ADDRESS   the local address\n"
	       "  -B PORT      the local port; 0 picks a free one (server: " DEFAULT_PORT ")\n"
	       "  -P PORT      the server's port (" DEFAULT_PORT ")\n\n"
	       "Both sides need the same -e, -S and -I.\n",
	       program_invocation_short_name, program_invocation_short_name, purpose);
	exit(0);
}

static __attribute__((noreturn)) void refuse(int letter, const char *text, const char *expected)
{
	ft_exit(FT_BAD_USAGE, "-%c is \"%s\": expected %s", letter, text, expected);
}

static bool parse_number(const char *text, size_t least, size_t most, size_t *number)
{
	static const char units[] = "kmg";
	const char *unit;
	int shift = 0;
	char *end;

	errno = 0;
	*number = strtoul(text, &end, 10);
	unit = *end ? strchr(units, tolower((unsigned char)*end)) : NULL;
	if (unit) {
		shift = 10 * (unit - units + 1);
		end++;
	}
	if (!isdigit((unsigned char)*text) || *end || errno || *number > most >> shift)
		return false;
	*number <<= shift;
	return *number >= least;
}

static const char *parse_port(int letter, const char *text)
{
	size_t port;

	if (text[strspn(text, "0123456789")] || !parse_number(text, 0, UINT16_MAX, &port))
		refuse(letter, text, "a port from 0 to 65535");
	return text;
}

static void parse_option(struct ft_options *options, int letter, const char *text)
{
	size_t number;

	switch (letter) {
	case 'p':
		options->provider = text;
		break;
	case 'd':
		options->domain = text;
		break;
	case 'e':
		if (strcasecmp(text, "msg") != 0 && strcasecmp(text, "rdm") != 0)
			refuse(letter, text, "msg or rdm");
		options->type = strcasecmp(text, "msg") ? FI_EP_RDM : FI_EP_MSG;
		break;
	case 'S':
		options->all_sizes = !strcasecmp(text, "all");
		if (!options->all_sizes && !parse_number(text, 0, 1 << 30, &options->size))
			refuse(letter, text, "all, or a size up to 1g such as 100 or 64k");
		break;
	case 'I':
		if (!parse_number(text, 1, 1 << 30, &number))
			refuse(letter, text, "a count from 1 to 1g");
		options->iterations = number;
		break;
	case 's':
		options->source = text;
		break;
	case 'B':
		options->source_port = parse_port(letter, text);
		break;
	case 'P':
		options->server_port = parse_port(letter, text);
		break;
	case 'v':
		break;
	default:
		ft_exit(FT_BAD_USAGE, "-h lists the options");
	}
}

void ft_parse_options(struct ft_options *options, int argc, char **argv, const char *purpose)
{
	static const struct option words[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	int letter;

	*options = (struct ft_options){ .provider = "ibx",
					.type = FI_EP_MSG,
					.all_sizes = true,
					.iterations = 10,
					.server_port = DEFAULT_PORT };
	while ((letter = getopt_long(argc, argv, "p:d:e:S:I:s:B:P:vh", words, NULL)) != -1) {
		if (letter == 'h')
			usage(purpose);
		parse_option(options, letter, optarg);
	}
	if (argc - optind > 1)
		ft_exit(FT_BAD_USAGE, "expected one server address, and got %d", argc - optind);
	options->server = argv[optind];
	if (!options->server && !options->source_port)
		options->source_port = DEFAULT_PORT;
	if (options->all_sizes)
		options->size = sizes[FT_COUNT(sizes) - 1];
}

bool ft_size_at(const struct ft_options *options, size_t index, size_t *size)
{
	if (index >= (options->all_sizes ? FT_COUNT(sizes) : 1))
		return false;
	*size = options->all_sizes ? sizes[index] : options->size;
	return true;
}
