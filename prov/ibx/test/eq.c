// SPDX-License-Identifier: BSD-2-Clause
/* Event queues, apart from the connection events that they carry. */
#include <string.h>

#include "harness/operation.h"

TEST(eq, written_events_come_back_whole_and_in_order)
{
	static const size_t sizes[] = { 1, sizeof(struct fi_eq_entry), 57, 1000 };
	struct fi_eq_err_entry error = { 0 };
	uint8_t bytes[1000];
	uint32_t type;

	open_side(&near, (struct options){ 0 });
	FOR_EACH(size, sizes) {
		fill(bytes, *size, *size);
		check_eq(fi_eq_write(near.eq, *size, bytes, *size, 0), *size);
	}
	check_eq(fi_eq_readerr(near.eq, &error, 0), -FI_EAGAIN);
	FOR_EACH(size, sizes) {
		check_eq(fi_eq_read(near.eq, &type, bytes, *size - 1, 0), -FI_ETOOSMALL);
		for (int peeks = 1; peeks >= 0; peeks--) {
			memset(bytes, 0, sizeof(bytes));
			check_eq(fi_eq_read(near.eq, &type, bytes, sizeof(bytes), peeks * FI_PEEK),
				 *size);
			check_eq(type, *size);
			expect_filled(bytes, *size, *size);
		}
	}
	check_eq(fi_eq_read(near.eq, &type, bytes, sizeof(bytes), 0), -FI_EAGAIN);
	check_eq(fi_eq_write(near.eq, FI_NOTIFY, NULL, 8, 0), -FI_EINVAL);
	/* Left for fi_close() to free. */
	check_eq(fi_eq_write(near.eq, FI_NOTIFY, bytes, 8, 0), 8);
}

TEST(eq, an_error_stays_until_it_is_taken_and_lends_or_copies_its_data)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry entry;
	char text[4] = "";
	struct event request;
	uint32_t type;

	open_pair((struct options){ 0 });
	dial(&near, start_listening(&far), NULL, 0);
	request = expect_event(&far, FI_CONNREQ, &far.listener->fid);
	must(fi_reject(far.listener, request.info->handle, "too busy", 9));
	fi_freeinfo(request.info);
	check_eq(fi_eq_sread(near.eq, &type, &entry, sizeof(entry), PATIENCE_MS, 0), -FI_EAVAIL);
	check_eq(fi_eq_read(near.eq, &type, &entry, sizeof(entry), 0), -FI_EAVAIL);

	check_eq(fi_eq_readerr(near.eq, &error, FI_PEEK), sizeof(error));
	check(error.err_data_size == 9 && !strcmp(error.err_data, "too busy"));
	check(*fi_eq_strerror(near.eq, error.prov_errno, error.err_data, NULL, 0));
	error = (struct fi_eq_err_entry){ .err_data = text, .err_data_size = sizeof(text) - 1 };
	check_eq(fi_eq_readerr(near.eq, &error, 0), sizeof(error));
	check(error.err_data == text && error.err_data_size == 3 && !strcmp(text, "too"));
	expect_no_event(&near);
}

TEST(eq, closing_an_endpoint_withdraws_its_unread_events)
{
	connect_pair((struct options){ 0 });
	must(fi_shutdown(near.ep, 0));
	close_early(&near, &near.ep->fid);
	expect_no_event(&near);
}

/* Reading only the second queue has to move the first queue's connection along as well. */
TEST(eq, two_queues_in_one_thread_each_get_their_own_events)
{
	struct fid_eq *listening, *dialling;
	struct fid_ep *dialler;
	union name name;

	open_side(&near, (struct options){ 0 });
	listening = near.eq;
	name = start_listening(&near);
	must(fi_eq_open(near.fabric, &(struct fi_eq_attr){ 0 }, &dialling, NULL));
	own(&near, &dialling->fid);
	near.eq = dialling;
	dial(&near, name, NULL, 0);
	dialler = near.ep;

	near.eq = listening;
	take_request(&near);
	must(fi_accept(near.ep, NULL, 0));
	expect_event(&near, FI_CONNECTED, &near.ep->fid);
	expect_no_event(&near);
	near.eq = dialling;
	expect_event(&near, FI_CONNECTED, &dialler->fid);
}

TEST(eq, an_endpoint_without_a_queue_of_its_own_uses_its_domains)
{
	union name name;

	open_pair((struct options){ 0 });
	name = start_listening(&far);
	must(fi_domain_bind(near.domain, &near.eq->fid, 0));
	create_endpoint(&near, NULL);
	must(fi_ep_bind(near.ep, &near.tx->fid, FI_TRANSMIT | FI_RECV));
	must(fi_connect(near.ep, &name, NULL, 0));
	take_request(&far);
	must(fi_accept(far.ep, NULL, 0));
	expect_event(&near, FI_CONNECTED, &near.ep->fid);
}
