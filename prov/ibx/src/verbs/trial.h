/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds out what a device can do by trying it, since its attributes may promise too much. */
#pragma once

#include "verbs/device.h"

/* Corrects the record, which has been filled in from the attributes. Fails if there is no RC. */
int ibx_device_try(struct ibx_device *device);

/* Whether a queue pair of this size can be made now. Each driver has its own arithmetic. */
bool ibx_device_can_hold(const struct ibx_device *device, enum ibv_qp_type type,
			 struct ibv_qp_cap size);
