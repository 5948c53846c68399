// SPDX-License-Identifier: BSD-2-Clause
/*
 * What the checks do. Each trial gets a connected link and the work that this was opened for, and
 * may add to the check's entry in the report.
 */
#pragma once

#include <jansson.h>

#include "work.h"

/* traffic.c */
bool try_each_size(struct work work, json_t *entry);
bool try_bursts(struct work work, json_t *entry);
bool try_atomic(struct work work, json_t *entry);
bool try_read_after_write(struct work work, json_t *entry);
bool try_send_after_write(struct work work, json_t *entry);

/* assumptions.c */
bool try_empty_write(struct work work, json_t *entry);
bool try_empty_read(struct work work, json_t *entry);
bool try_inline(struct work work, json_t *entry);
bool try_word(struct work work, json_t *entry);
bool try_opcodes(struct work work, json_t *entry);
bool try_iova_zero(struct work work, json_t *entry);
bool try_moved_window(struct work work, json_t *entry);
bool try_closed_key(struct work work, json_t *entry);
bool try_closed_window(struct work work, json_t *entry);
bool try_key_bounds(struct work work, json_t *entry);
bool try_key_rights(struct work work, json_t *entry);
bool try_flushed_receive(struct work work, json_t *entry);
bool try_flushed_unsignaled(struct work work, json_t *entry);
bool try_late_send(struct work work, json_t *entry);
bool try_late_receive(struct work work, json_t *entry);

/* death.c */
bool try_killing(struct work work, json_t *entry);

/* speed.c */
bool measure_latency(struct work work, json_t *entry);
bool measure_bandwidth(struct work work, json_t *entry);
