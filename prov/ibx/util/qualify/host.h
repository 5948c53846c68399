// SPDX-License-Identifier: BSD-2-Clause
/* What a bug report needs to know of one host: versions, device, link and settings. */
#pragma once

#include <jansson.h>

#include "../node.h"

/* Without an info, it has only what does not depend on a device. */
json_t *host_describe(const struct fi_info *info, const union ibx_address *address);
