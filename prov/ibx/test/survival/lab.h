// SPDX-License-Identifier: BSD-2-Clause
/* The guest of contrib/lab: two devices, and the cable between them. */
#pragma once

#include "../rdm/request.h"

const char *far_address(void);

/* Runs a shell command, which must succeed. Fails anywhere but in the guest. */
__attribute__((format(printf, 1, 2))) void in_lab(const char *format, ...);

/* Takes options for netem, for both directions. */
void impair_cable(const char *how);
void mend_cable(void);

/* `near` and `far`, at the two ends of a cable that has been mended. */
void connect_across(struct options options);

/* The same for a group, with `bob` alone at the far end. */
void open_group_across(int count);
