/* SPDX-License-Identifier: BSD-2-Clause */
/* The command line that every client and server program takes. */
#ifndef FT_OPTIONS_H
#define FT_OPTIONS_H

#include <rdma/fabric.h>
#include <stdbool.h>

struct ft_options {
	const char *provider, *domain;
	enum fi_ep_type type;
	/* The one size to try or, with all_sizes, the largest. */
	size_t size;
	bool all_sizes;
	unsigned int iterations;
	const char *source, *source_port;
	/* NULL in the server. */
	const char *server, *server_port;
};

void ft_parse_options(struct ft_options *options, int argc, char **argv, const char *purpose);

/* The index-th size that the options ask for; false after the last. */
bool ft_size_at(const struct ft_options *options, size_t index, size_t *size);

#endif
