// SPDX-License-Identifier: BSD-2-Clause
/* What the error entries of completion and event queues have in common. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { IBX_ERROR_DATA_LIMIT = 56 };

/*
 * Sets err_data and err_data_size as fi_cq(3) says: copies into the caller's buffer if it brought
 * one, and otherwise lends kept, which must last until the next read.
 */
void ibx_give_error_data(uint32_t api_version, void *kept, size_t size, void **err_data,
			 size_t *err_data_size);

/* Ends a strerror call: returns buf with a copy of text, or text if there is no buffer. */
const char *ibx_give_text(const char *text, char *buf, size_t len);
