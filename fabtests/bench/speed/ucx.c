// SPDX-License-Identifier: BSD-2-Clause
/*
 * UCX, as a subject. Its one word is registered or unregistered. It has only tagged messages, and
 * a write counts as complete when the endpoint has been flushed.
 */
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>

#include "bench/speed/control.h"
#include "bench/speed/subject.h"
#include "bench/words.h"

enum { TAG = 7 };

#define UCX_TRY(call) check(call, #call)

static struct ft_memory *memory;
static ucp_worker_h worker;
static ucp_ep_h ep;
static ucp_rkey_h key;
static uint64_t remote;
static ucp_request_param_t sending, receiving;
static int receives, transmits, unflushed;

static void check(ucs_status_t status, const char *call)
{
	if (status != UCS_OK)
		ft_fail("%s: %s", call, ucs_status_string(status));
}

static void completed(void *request, ucs_status_t status, void *count)
{
	check(status, "a request");
	--*(int *)count;
	ucp_request_free(request);
}

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
		     void *count)
{
	completed(request, status, count);
}

/* Whether the callback is still to come. */
static bool is_pending(ucs_status_ptr_t request)
{
	if (UCS_PTR_IS_ERR(request))
		check(UCS_PTR_STATUS(request), "a post");
	return request;
}

void ft_subject_progress(void)
{
	ucp_worker_progress(worker);
}

void ft_subject_await_receives(int left)
{
	while (receives > left)
		ucp_worker_progress(worker);
}

void ft_subject_await_transmits(int left)
{
	if (unflushed > left) {
		ucp_request_param_t flushing = sending;

		flushing.op_attr_mask &= ~UCP_OP_ATTR_FIELD_MEMH;
		transmits += is_pending(ucp_ep_flush_nbx(ep, &flushing));
		unflushed = left = 0;
	}
	while (transmits > left)
		ucp_worker_progress(worker);
}

void ft_subject_receive(const struct ft_work *work)
{
	for (int i = 0; i < work->count; i++) {
		receives++;
		if (!is_pending(ucp_tag_recv_nbx(worker, memory->target, work->size, TAG,
						 UINT64_MAX, &receiving)))
			receives--;
	}
}

static ucs_status_ptr_t post(enum ft_verb verb, size_t size)
{
	switch (verb) {
	case FT_WRITE:
		unflushed++;
		return ucp_put_nbx(ep, memory->source, size,
				   remote + offsetof(struct ft_memory, target), key, &sending);
	case FT_READ:
		return ucp_get_nbx(ep, memory->target, size,
				   remote + offsetof(struct ft_memory, source), key, &sending);
	default:
		return ucp_tag_send_nbx(ep, memory->source, size, TAG, &sending);
	}
}

void ft_subject_transmit(const struct ft_work *work)
{
	for (int i = 0; i < work->count; i++) {
		bool pending = is_pending(post(work->verb, work->size));

		transmits += pending;
	}
}

static void *swap_bytes(const void *ours, size_t size)
{
	size_t their_size = size;
	void *theirs;

	ft_control_swap(&their_size, sizeof(their_size));
	theirs = ft_allocate(their_size);
	ft_control_say(ours, size);
	ft_control_hear(theirs, their_size);
	return theirs;
}

static void join(ucp_context_h context)
{
	ucp_worker_params_t one_thread = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
					   .thread_mode = UCS_THREAD_MODE_SINGLE };
	ucp_ep_params_t peer = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS };
	ucp_address_t *address;
	size_t size;

	UCX_TRY(ucp_worker_create(context, &one_thread, &worker));
	UCX_TRY(ucp_worker_get_address(worker, &address, &size));
	peer.address = swap_bytes(address, size);
	UCX_TRY(ucp_ep_create(worker, &peer, &ep));
}

static ucp_mem_h share_memory(ucp_context_h context)
{
	ucp_mem_map_params_t range = { .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
						     UCP_MEM_MAP_PARAM_FIELD_LENGTH,
				       .address = memory,
				       .length = sizeof(*memory) };
	ucp_mem_h region;
	void *packed;
	size_t size;

	UCX_TRY(ucp_mem_map(context, &range, &region));
	UCX_TRY(ucp_rkey_pack(context, region, &packed, &size));
	UCX_TRY(ucp_ep_rkey_unpack(ep, swap_bytes(packed, size), &key));
	remote = (uintptr_t)memory;
	ft_control_swap(&remote, sizeof(remote));
	return region;
}

void ft_subject_open(const struct ft_side *side)
{
	static const char *const uses[] = { "unregistered", "registered", NULL };
	bool registered = ft_choice(side->word_count == 1 ? side->words[0] : NULL, uses);
	ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
				  .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA };
	ucp_context_h context;

	memory = side->memory;
	UCX_TRY(ucp_init(&features, NULL, &context));
	join(context);
	sending = receiving = (ucp_request_param_t){
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
				(registered ? UCP_OP_ATTR_FIELD_MEMH : 0),
		.memh = share_memory(context),
	};
	sending.cb.send = completed;
	sending.user_data = &transmits;
	receiving.cb.recv = received;
	receiving.user_data = &receives;
}

void ft_subject_close(void)
{
}

/* The endpoint's description has a line such as "lane[0]:  0:rc_verbs/soft0:1.0 md[0]". */
const char *ft_subject_name(void)
{
	static char name[200], description[4096];
	FILE *stream = fmemopen(description, sizeof(description) - 1, "w");
	char transport[32], device[32];
	const char *lane;

	if (!stream)
		ft_fail("fmemopen: %m");
	ucp_ep_print_info(ep, stream);
	fclose(stream);
	lane = strstr(description, "lane[0]:");
	if (!lane || sscanf(lane, "lane[0]:%*[^:]:%31[^/]/%31[^:.]", transport, device) != 2)
		ft_fail("UCX names no transport");
	snprintf(name, sizeof(name), "%s on %s, UCX %s", transport, device,
		 ucp_get_version_string());
	return name;
}
