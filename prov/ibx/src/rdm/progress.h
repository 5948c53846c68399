/* SPDX-License-Identifier: BSD-2-Clause */
/* Drives the endpoint. Its poll has the fast path of a message that finds its receive. */
#pragma once

#include "core/ticker.h"

extern const struct ibx_ticker_ops ibx_rdm_ticker_ops;
