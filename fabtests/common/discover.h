/* SPDX-License-Identifier: BSD-2-Clause */
/* Asks for one provider by its exact name. */
#ifndef FT_DISCOVER_H
#define FT_DISCOVER_H

#include <rdma/fabric.h>

/* Hints for one thread, whose operations have contexts and whose memory is registered. */
struct fi_info *ft_hints(const char *provider, enum fi_ep_type type, uint64_t caps);

/* The first entry that fi_getinfo gives. If there is none, the program ends. */
struct fi_info *ft_find(const struct fi_info *hints, const char *node, const char *service,
			uint64_t flags);

#endif
