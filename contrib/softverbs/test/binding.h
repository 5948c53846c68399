/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of memory windows share. */
#ifndef SV_TEST_BINDING_H
#define SV_TEST_BINDING_H

#include "harness.h"

#define REMOTE_ACCESS (ALL_ACCESS & ~IBV_ACCESS_LOCAL_WRITE)
#define BINDABLE (IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE)

enum { REGION_SIZE = 4096 };

/* A window in far's domain, and a region on the start of far's buffer that no peer can use. */
extern struct ibv_mw *mw;
extern struct ibv_mr *bindable;

/* Connects the ends, and makes those two. */
void open_window(enum ibv_mw_type type, int region_access);
/* Frees all of that. The window may have been freed and set to NULL. */
void close_window(void);

/* Part of the region. */
struct ibv_mw_bind_info part(size_t offset, size_t length, unsigned int access);

/* These signal. A bind gives the key to near, and to the window's struct. */
int post_bind(struct end *end, struct ibv_mw_bind_info info, uint32_t rkey);
int post_invalidation(struct end *end, uint32_t rkey);

/* Binds under the next key, by the call that suits the window's type. Returns the status. */
enum ibv_wc_status bind_window(struct end *end, struct ibv_mw_bind_info info);

/* Gives the end a queue pair in far's domain that is connected to itself, without rdma_cm. */
void connect_to_itself(struct end *end);

#endif
