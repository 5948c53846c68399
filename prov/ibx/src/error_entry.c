// SPDX-License-Identifier: BSD-2-Clause
#include "error_entry.h"

#include <rdma/fabric.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "compiler.h"

void ibx_give_error_data(uint32_t api_version, void *kept, size_t size, void **err_data,
			 size_t *err_data_size)
{
	/* Before 1.5 the entries end before err_data_size. */
	bool sized = FI_VERSION_GE(api_version, FI_VERSION(1, 5));

	if (sized && *err_data_size && *err_data) {
		size = ibx_min(size, *err_data_size);
		memcpy(*err_data, kept, size);
	} else {
		*err_data = size ? kept : NULL;
	}
	if (sized)
		*err_data_size = size;
}

const char *ibx_give_text(const char *text, char *buf, size_t len)
{
	if (!buf || !len)
		return text;
	snprintf(buf, len, "%s", text);
	return buf;
}
