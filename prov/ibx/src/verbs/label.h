/* SPDX-License-Identifier: BSD-2-Clause */
/* getifaddrs() gives an IPv4 address's label, such as eth0:1, in place of its interface's name. */
#pragma once

#include <net/if.h>

#include "address.h"

/* Writes the name of the interface that has the address under that label. */
void ibx_label_owner(const char *label, const union ibx_address *address, char name[IF_NAMESIZE]);
