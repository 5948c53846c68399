/* SPDX-License-Identifier: BSD-2-Clause */
/* Every call that moves data, and one step that makes such a call both ways and checks it. */
#ifndef FT_TRANSFER_H
#define FT_TRANSFER_H

#include "common/link.h"

/* The forms that libfabric's calls come in. */
enum ft_form { FT_PLAIN, FT_VECTOR, FT_MESSAGE, FT_INJECT, FT_DATA, FT_INJECT_DATA };

struct ft_call {
	const char *name;
	/* FI_MSG, FI_TAGGED, FI_WRITE or FI_READ. */
	uint64_t kind;
	enum ft_form form;
};

/* Ends with a NULL name. */
extern const struct ft_call ft_calls[];

bool ft_call_injects(const struct ft_call *call);
bool ft_call_has_data(const struct ft_call *call);

void ft_transfer(struct ft_link *link, const struct ft_call *call, size_t size);

/* Runs every call of the given kinds at the sizes in the options, and prints a line for each. */
void ft_transfer_all(struct ft_link *link, uint64_t kinds);

#endif
