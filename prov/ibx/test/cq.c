// SPDX-License-Identifier: BSD-2-Clause
/* Completion queues: formats, the ways to read, and errors among successes. */
#include <string.h>

#include "harness/operation.h"

enum { SIZE = 8, DATA = 0x51, UNTOUCHED = 0xee };

static const struct format {
	enum fi_cq_format format;
	size_t size;
} formats[] = {
	{ FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry) },
	{ FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry) },
	{ FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry) },
	{ FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry) },
};

enum reader { PLAIN, FROM, BLOCKING, BLOCKING_FROM, READERS };

static ssize_t read_by(enum reader reader, struct fid_cq *cq, void *entries, size_t count,
		       fi_addr_t *sources)
{
	switch (reader) {
	case PLAIN:
		return fi_cq_read(cq, entries, count);
	case FROM:
		return fi_cq_readfrom(cq, entries, count, sources);
	case BLOCKING:
		return fi_cq_sread(cq, entries, count, NULL, 1);
	default:
		return fi_cq_sreadfrom(cq, entries, count, sources, NULL, 1);
	}
}

enum { MESSAGES = 7, AT_ONCE = 3 };

static void read_receives(const struct format *format, enum reader reader, bool data)
{
	struct fi_cq_tagged_entry room[AT_ONCE + 1];
	fi_addr_t sources[AT_ONCE + 1] = { 0 };
	uint8_t *bytes = (uint8_t *)room;
	ssize_t count;

	for (size_t id = 0; id < MESSAGES;) {
		memset(room, UNTOUCHED, sizeof(room));
		UNTIL((count = read_by(reader, far.rx, room, AT_ONCE, sources)) != -FI_EAGAIN)
			drive(&near);
		check(count > 0 && count <= AT_ONCE);
		for (ssize_t i = 0; i < count; i++, id++) {
			struct fi_cq_tagged_entry expected = {
				.op_context = (void *)id,
				.flags = FI_MSG | FI_RECV | (data ? FI_REMOTE_CQ_DATA : 0),
				.len = id + 1,
				.data = data ? DATA + id : 0,
			};

			expect_same(bytes + i * format->size, (uint8_t *)&expected, format->size);
			if (reader == FROM || reader == BLOCKING_FROM)
				check_eq(sources[i], FI_ADDR_NOTAVAIL);
		}
		for (size_t i = count * format->size; i < sizeof(room); i++)
			check_eq(bytes[i], UNTOUCHED);
		check_eq(sources[AT_ONCE], 0);
	}
	check_eq(read_by(reader, far.rx, room, AT_ONCE, sources), -FI_EAGAIN);
}

TEST_EACH_TYPE(cq, every_reader_fills_every_format_and_no_byte_more)
{
	FOR_EACH(format, formats) {
		connect_pair((struct options){ .format = format->format, .wait = FI_WAIT_UNSPEC });
		for (int round = 0; round < 2 * READERS; round++) {
			bool data = round % 2 && near.info->domain_attr->cq_data_size;

			situation("format %d, reader %d, data %d", format->format, round / 2, data);
			for (size_t id = 0; id < MESSAGES; id++) {
				post(&far, RECV, SIZE, .id = id);
				post(&near, data ? INJECTDATA : INJECT, id + 1, .data = DATA + id);
			}
			read_receives(format, round / 2, data);
		}
	}
}

/* ibv_next_poll() on old rxe turns a batch that ends by itself into an endless one. */
TEST(cq, batches_of_every_length_come_whole_and_leave_the_queue_empty)
{
	static const size_t lengths[] = { 2, 3, 31, 32, 33, 63, 64, 65, 200, 1 };
	struct fi_cq_tagged_entry entries[256];

	connect_pair((struct options){ 0 });
	FOR_EACH(length, lengths) {
		situation("%zu entries", *length);
		for (size_t id = 0; id < *length; id++) {
			post(&far, RECV, SIZE, .id = id);
			post(&near, SEND, SIZE, .id = id);
		}
		/* Nothing drives the receiver until the device holds all of its entries. */
		far.other = near.other = NULL;
		for (size_t id = 0; id < *length; id++)
			expect_done(near.tx, id);
		sleep_ms(QUIET_MS);
		for (size_t id = 0; id < *length;) {
			ssize_t count = fi_cq_read(far.rx, entries, COUNT(entries));

			check(count >= 32 || count == (ssize_t)(*length - id));
			for (ssize_t i = 0; i < count; i++)
				check_eq(entries[i].op_context, id++);
		}
		check_eq(fi_cq_read(far.rx, entries, COUNT(entries)), -FI_EAGAIN);
	}
}

TEST(cq, an_error_waits_its_turn_and_blocks_the_entries_behind_it)
{
	struct fi_cq_tagged_entry entries[8];
	struct fi_cq_err_entry error = { 0 };
	char text[8];

	for (enum reader reader = PLAIN; reader < READERS; reader++) {
		fi_addr_t sources[COUNT(entries)];
		ssize_t ret;
		size_t id = 1;

		situation("reader %d", reader);
		connect_pair((struct options){ .wait = FI_WAIT_FD });
		check_eq(fi_cq_readerr(near.tx, &error, 0), -FI_EAGAIN);
		post(&near, WRITE, SIZE, .id = 1);
		post(&near, WRITE, SIZE, .id = 2);
		post(&near, READ, SIZE, .remote = MEMORY_SIZE, .id = 3);
		UNTIL((ret = read_by(reader, near.tx, entries, COUNT(entries), sources)) ==
		      -FI_EAVAIL)
			for (ssize_t i = 0; i < ret; i++)
				check_eq(entries[i].op_context, id++);
		check_eq(id, 3);
		check_eq(read_by(reader, near.tx, entries, COUNT(entries), sources), -FI_EAVAIL);
		check_eq(fi_cq_readerr(near.tx, &error, 0), 1);
		check_eq(error.op_context, 3);
		check_eq(error.flags, FI_RMA | FI_READ);
		check_eq(error.err, FI_EACCES);
		check_eq(error.err_data_size, 0);
		check_eq(fi_cq_readerr(near.tx, &error, 0), -FI_EAGAIN);
	}
	check(strstr(fi_cq_strerror(near.tx, error.prov_errno, error.err_data, NULL, 0), "access"));
	check_eq(fi_cq_strerror(near.tx, error.prov_errno, NULL, text, sizeof(text)), text);
	check_eq(strlen(text), sizeof(text) - 1);
	check(*fi_cq_strerror(near.tx, 12345, NULL, NULL, 0));
	check(*fi_cq_strerror(near.tx, -1, NULL, NULL, 0));
}

TEST_EACH_TYPE(cq, a_read_of_no_entries_makes_progress_and_takes_nothing)
{
	struct fi_cq_err_entry error = { 0 };

	connect_pair((struct options){ 0 });
	check_eq(fi_cq_read(near.tx, NULL, 0), -FI_EAGAIN);
	post(&near, READ, SIZE, .id = 1);
	UNTIL(!fi_cq_read(near.tx, NULL, 0))
		drive(&far);
	check_eq(fi_cq_readerr(near.tx, &error, 0), -FI_EAGAIN);
	expect_done(near.tx, 1);
}

TEST(cq, bad_attributes_are_refused)
{
	const struct {
		struct fi_cq_attr attr;
		int error;
	} cases[] = {
		{ { .format = 77 }, -FI_EINVAL },
		{ { .flags = FI_PEEK }, -FI_EBADFLAGS },
		{ { .wait_obj = FI_WAIT_MUTEX_COND }, -FI_ENOSYS },
		{ { .wait_obj = FI_WAIT_SET }, -FI_ENOSYS },
	};
	struct fid_cq *cq;

	open_side(&near, (struct options){ 0 });
	FOR_EACH(bad, cases)
		check_eq(fi_cq_open(near.domain, (void *)&bad->attr, &cq, NULL), bad->error);
	check_eq(fi_cq_open(near.domain, NULL, &cq, NULL), -FI_EINVAL);
}
