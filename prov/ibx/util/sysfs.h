// SPDX-License-Identifier: BSD-2-Clause
/* What the kernel says of its RDMA devices, whether or not verbs can open them. */
#pragma once

#include <net/if.h>
#include <stdbool.h>

#define SYSFS_DEVICES "/sys/class/infiniband"

enum { SYSFS_TEXT = 64 };

/* -1 if the device is not nearer to one node than to another, or is software. */
int sysfs_numa_node(const char *device);

/* The name of its file in /dev/infiniband, if the kernel offers the device to programs. */
bool sysfs_device_file(const char *device, char name[SYSFS_TEXT]);

/* The network interface that belongs to a port, even while that is down. */
bool sysfs_interface(const char *device, int port, char name[IF_NAMESIZE]);

/* Whether it has been set up, with or without a carrier. */
bool sysfs_interface_is_up(const char *interface);
bool sysfs_interface_has_carrier(const char *interface);
