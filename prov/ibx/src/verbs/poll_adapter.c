// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/poll_adapter.h"

#include <stdlib.h>

enum { BATCH = 32 };

struct adapter {
	struct ibv_cq_ex interface;
	struct ibv_cq *cq;
	/* The entries from next to end have left the device, and outlive the end of a poll. */
	struct ibv_wc *next, *end;
	struct ibv_wc batch[BATCH];
};

static int take(struct adapter *adapter)
{
	adapter->interface.status = adapter->next->status;
	adapter->interface.wr_id = adapter->next->wr_id;
	adapter->next++;
	return 0;
}

static int start_poll(struct ibv_cq_ex *interface, struct ibv_poll_cq_attr *attr)
{
	struct adapter *adapter = (struct adapter *)interface;

	if (adapter->next == adapter->end) {
		int count = ibv_poll_cq(adapter->cq, BATCH, adapter->batch);

		if (count <= 0)
			return count ? EIO : ENOENT;
		adapter->next = adapter->batch;
		adapter->end = adapter->batch + count;
	}
	return take(adapter);
}

static int next_poll(struct ibv_cq_ex *interface)
{
	struct adapter *adapter = (struct adapter *)interface;

	/* A batch may have been fetched before the queue was armed, so only the device can say. */
	return adapter->next == adapter->end ? start_poll(interface, NULL) : take(adapter);
}

static void end_poll(struct ibv_cq_ex *interface)
{
}

#define READER(type, field) \
	static type read_##field(struct ibv_cq_ex *interface) \
	{ \
		return ((struct adapter *)interface)->next[-1].field; \
	}

IBX_COMPLETION_FIELDS(READER)

struct ibv_cq_ex *ibx_poll_adapter_create(struct ibv_cq *cq)
{
	struct adapter *adapter = calloc(1, sizeof(*adapter));

	if (!adapter)
		return NULL;
	adapter->interface = (struct ibv_cq_ex)IBX_POLL_INTERFACE;
	adapter->cq = cq;
	return &adapter->interface;
}
