// SPDX-License-Identifier: BSD-2-Clause
/* The data path of a link on plain verbs. */
#pragma once

#include "link.h"

long verbs_post(const struct work *work, struct target target);
long verbs_receive(const struct work *work);
void verbs_poll(void);
