/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory windows, of types 1 and 2B. */
#ifndef SV_WINDOW_H
#define SV_WINDOW_H

#include "segment.h"

/* The keys that a bind named when it was posted. Its objects may be gone by the time it runs. */
struct sv_bind_keys {
	uint32_t window;
	uint32_t region;
};

static inline struct sv_window *sv_window_of(struct sv_segment *segment, uint32_t key)
{
	return &segment->windows[(key >> SV_KEY_TAG_BITS) % SV_MAX_MW];
}

struct ibv_mw *sv_window_allocate(struct ibv_pd *pd, enum ibv_mw_type type);
int sv_window_free(struct ibv_mw *mw);
int sv_window_post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);

/* These run a request of the send queue, and return a completion status or SV_BLOCKED. */
int sv_window_bind(const struct ibv_qp *qp, const struct ibv_send_wr *wr, struct sv_bind_keys keys);
int sv_window_invalidate(const struct ibv_qp *qp, uint32_t rkey);

void sv_window_forget_all(void);

#endif
