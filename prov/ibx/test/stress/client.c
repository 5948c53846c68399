// SPDX-License-Identifier: BSD-2-Clause
/* The service's clients. Each makes one call at a time, and sleeps until it has ended. */
#include <string.h>
#include <unistd.h>

#include "../rdm/request.h"
#include "rpc.h"

/* The start of a client's memory. A swap's two messages lie one after the other. */
struct layout {
	struct rpc_request request;
	struct rpc_reply reply;
	uint8_t bulk[];
};

enum { REQUEST_ID = 1, REPLY_ID = 2, SWAP_OUT_ID = 4, SWAP_IN_ID = 8 };

struct options rpc_options(void)
{
	uint64_t unconnected = FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;

	return (struct options){
		.caps = FI_MSG | FI_RMA | (endpoint_type == FI_EP_RDM ? unconnected : 0),
		.wait = FI_WAIT_FD,
		.shared_cq = true,
		.tx_size = endpoint_type == FI_EP_RDM ? 0 : 4 * PIECES,
		.rx_size = endpoint_type == FI_EP_RDM ? 0 : 1,
	};
}

const uint8_t *rpc_bytes(const struct rpc_request *request)
{
	return contents(&(struct request){ PIECES * request->pieces->len, .seed = request->seed });
}

void open_client(struct side *client, const struct side *host, size_t size)
{
	struct options options = rpc_options();

	options.memory_size = sizeof(struct layout) + 2 * size;
	if (host)
		open_side_within(client, host);
	else
		open_side(client, options);
	if (endpoint_type == FI_EP_MSG) {
		dial(client, service->name, NULL, 0);
		expect_event(client, FI_CONNECTED, &client->ep->fid);
	} else {
		open_endpoint(client, NULL);
		client->peer = insert_address(client, service->name);
	}
}

static struct layout *layout_of(const struct side *client)
{
	return (struct layout *)client->memory->bytes;
}

static uint64_t dead_key(struct side *client)
{
	struct fid_mr *mr;
	uint64_t key;

	must(fi_mr_reg(client->domain, client->memory->bytes, client->memory->size, ALL_ACCESS, 0,
		       0, 0, &mr, NULL));
	key = fi_mr_key(mr);
	must(fi_close(&mr->fid));
	return key;
}

static void describe(struct side *client, enum procedure procedure, size_t size, unsigned int stale)
{
	struct layout *layout = layout_of(client);
	struct rpc_request *request = &layout->request;

	check(size % PIECES == 0 && sizeof(*layout) + 2 * size <= client->memory->size);
	request->serial++;
	request->procedure = procedure;
	request->seed = (getpid() + request->serial * 61) % 4000;
	for (size_t i = 0; i < PIECES; i++)
		request->pieces[i] = (struct fi_rma_iov){
			client->memory->address + sizeof(*layout) + i * size / PIECES,
			size / PIECES, stale & 1U << i ? dead_key(client) : client->memory->key
		};
	memset(layout->bulk, 0, 2 * size);
	if (procedure == PULL || procedure == SWAP)
		memcpy(layout->bulk, rpc_bytes(request), size);
}

static void post_for_reply(struct side *client)
{
	struct layout *layout = layout_of(client);

	if (endpoint_type == FI_EP_MSG)
		post(client, RECV, sizeof(layout->reply), offsetof(struct layout, reply),
		     .id = REPLY_ID);
	else
		must(fi_trecv(client->ep, &layout->reply, sizeof(layout->reply), NULL, client->peer,
			      layout->request.serial, 0, (void *)REPLY_ID));
}

static struct fi_cq_err_entry sleep_for_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS);

	check_eq(ret == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : ret, 1);
	return entry;
}

/* A dead key costs the connection, and with it a receive that is directed at the server. */
static void wait_for(struct side *client, uintptr_t ids, bool may_be_lost)
{
	while (ids) {
		struct fi_cq_err_entry entry = sleep_for_entry(client->rx);
		uintptr_t id = (uintptr_t)entry.op_context;

		check_that(ids & id && (!entry.err || (may_be_lost && is_loss(entry.err))),
			   "operation %zu ended in \"%s\"", (size_t)id, fi_strerror(entry.err));
		if (entry.err && id == REPLY_ID)
			post_for_reply(client);
		else
			ids &= ~id;
	}
}

static void check_reply(const struct layout *layout, unsigned int stale)
{
	const struct rpc_request *request = &layout->request;
	size_t piece = request->pieces->len;
	const uint8_t *got = layout->bulk + (request->procedure == SWAP ? PIECES * piece : 0);

	check_eq(layout->reply.serial, request->serial);
	check_eq(layout->reply.refused, stale);
	for (size_t i = 0; i < PIECES; i++) {
		if (request->procedure == PUSH && stale & 1U << i)
			expect_zero(got + i * piece, piece);
		else
			check_that(!memcmp(got + i * piece, rpc_bytes(request) + i * piece, piece),
				   "piece %zu has the wrong bytes", i);
	}
}

void call_server(struct side *client, enum procedure procedure, size_t size, unsigned int stale)
{
	struct layout *layout = layout_of(client);

	describe(client, procedure, size, stale);
	post_for_reply(client);
	post(client, SEND, sizeof(layout->request), .id = REQUEST_ID);
	if (procedure == SWAP) {
		must(fi_tsend(client->ep, layout->bulk, size, NULL, client->peer, SWAP_TAG,
			      (void *)SWAP_OUT_ID));
		must(fi_trecv(client->ep, layout->bulk + size, size, NULL, client->peer, SWAP_TAG,
			      0, (void *)SWAP_IN_ID));
	}
	if (procedure == IGNORE) {
		wait_for(client, REQUEST_ID, false);
		must(fi_cancel(&client->ep->fid, (void *)REPLY_ID));
		expect_error(client->rx, REPLY_ID, FI_ECANCELED);
		return;
	}
	wait_for(client, REQUEST_ID | REPLY_ID | (procedure == SWAP ? SWAP_OUT_ID | SWAP_IN_ID : 0),
		 stale);
	check_reply(layout, stale);
}
