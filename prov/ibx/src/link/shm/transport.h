/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of the shared-memory transport, for the endpoint that has it. It starts out off. */
#pragma once

#include "link/shm/shm.h"

void ibx_shm_init(struct ibx_shm *shm, struct ibx_endpoint *ep);

/*
 * Turns it on, under the name of the device's transport, and adds to the descriptors of its ticker.
 * Once there is a link, that polls with `progress`. `listening` is NULL if it only dials.
 */
int ibx_shm_start(struct ibx_shm *shm, const struct ibx_transport *device,
		  const union ibx_address *listening, struct ibx_ticker *ticker,
		  void (*progress)(struct ibx_engine *engine));

/* Follows every change to the endpoint's bindings or default flags. */
void ibx_shm_derive_presets(struct ibx_shm *shm);

/* For the ticker's ops. All calls from here on are harmless while it is off. */
int64_t ibx_shm_look(struct ibx_shm *shm, int64_t now);
void ibx_shm_sweep(struct ibx_shm *shm, int64_t now);

/* The second needs every link to have ended, and leaves it as ibx_shm_init() does. */
void ibx_shm_stop_listening(struct ibx_shm *shm);
void ibx_shm_stop(struct ibx_shm *shm);
