// SPDX-License-Identifier: BSD-2-Clause
/* Catches the provider's warnings, which hold the reason behind an error code. */
#pragma once

/* Starts libfabric, once. If FI_LOG_LEVEL is set, all of ibx's log is printed as well. */
void warnings_catch(void);

/* Those since the last call, on one line; "" if there were none. Valid until the next call. */
const char *warnings_take(void);
