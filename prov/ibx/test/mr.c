// SPDX-License-Identifier: BSD-2-Clause
/* A memory region allows what was asked for, for as long as it is open, and nothing else. */
#include <string.h>
#include <sys/mman.h>

#include "harness/operation.h"

enum { SIZE = 4096 };

static void attempt(enum call call, const struct region *local, const struct region *remote,
		    int error)
{
	join(&near, &far);
	post(&near, call, SIZE, .local_region = local, .remote_region = remote,
	     .flags = FI_DELIVERY_COMPLETE, .id = 1);
	expect_error(near.tx, 1, error);
	close_early(&near, &near.ep->fid);
	close_early(&far, &far.ep->fid);
}

TEST_EACH_TYPE(mr, a_peer_has_only_the_access_that_was_asked_for)
{
	static const uint64_t accesses[] = { FI_SEND | FI_RECV | FI_WRITE, FI_READ, FI_REMOTE_READ,
					     FI_REMOTE_WRITE };

	open_pair((struct options){ 0 });
	FOR_EACH(access, accesses) {
		struct region *region = add_region(&far, SIZE, *access);
		bool writable = *access & FI_REMOTE_WRITE;

		situation("access %#lx", *access);
		fill(near.memory->bytes, SIZE, 1);
		fill(region->bytes, SIZE, 2);
		attempt(WRITEMSG, NULL, region, writable ? 0 : FI_EACCES);
		expect_filled(region->bytes, SIZE, writable ? 1 : 2);
		fill(region->bytes, SIZE, 3);
		attempt(READ, NULL, region, *access & FI_REMOTE_READ ? 0 : FI_EACCES);
		expect_filled(near.memory->bytes, SIZE, *access & FI_REMOTE_READ ? 3 : 1);
	}
}

TEST(mr, the_device_writes_only_to_local_memory_that_allows_it)
{
	open_pair((struct options){ 0 });
	fill(far.memory->bytes, SIZE, 1);
	struct region *source = add_region(&near, SIZE, FI_SEND | FI_WRITE);
	struct region *sink = add_region(&near, SIZE, FI_READ);
	struct region *inbox = add_region(&near, SIZE, FI_RECV);

	/* On iWARP a read does not land by its region's key. */
	if (!device_is_iwarp())
		attempt(READ, source, NULL, device_bad_key_error());
	expect_zero(source->bytes, SIZE);
	attempt(READ, sink, NULL, 0);
	expect_filled(sink->bytes, SIZE, 1);
	join(&near, &far);
	post(&near, RECV, SIZE, .local_region = inbox, .id = 1);
	post(&far, SEND, SIZE);
	expect_done(near.rx, 1);
	expect_filled(inbox->bytes, SIZE, 1);
}

TEST_EACH_TYPE(mr, read_only_pages_can_be_read_and_sent_but_not_written)
{
	struct region *region;
	struct fid_mr *mr;

	open_pair((struct options){ 0 });
	region = add_protected_region(&far, SIZE, FI_REMOTE_READ, PROT_READ);
	fill(near.memory->bytes, SIZE, 1);
	attempt(WRITEMSG, NULL, region, FI_EACCES);
	attempt(READ, NULL, region, 0);
	expect_zero(near.memory->bytes, SIZE);
	check_eq(fi_mr_reg(far.domain, region->bytes, SIZE, FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL),
		 -FI_EFAULT);

	fill(far.memory->bytes, SIZE, 1);
	attempt(WRITEMSG, add_protected_region(&near, SIZE, FI_WRITE | FI_SEND, PROT_READ), NULL,
		0);
	expect_zero(far.memory->bytes, SIZE);
}

TEST_EACH_TYPE(mr, a_key_dies_at_close_though_its_memory_is_still_registered)
{
	struct region twin;

	open_pair((struct options){ 0 });
	twin = *far.memory;
	must(fi_mr_reg(far.domain, twin.bytes, twin.size, ALL_ACCESS, 0, 99, 0, &twin.mr, NULL));
	twin.key = fi_mr_key(twin.mr);
	check(twin.key != far.memory->key && twin.key <= UINT32_MAX);
	attempt(READ, NULL, &twin, 0);
	must(fi_close(&twin.mr->fid));
	fill(near.memory->bytes, SIZE, 1);
	attempt(WRITEMSG, NULL, &twin, FI_EACCES);
	attempt(READ, NULL, &twin, FI_EACCES);
	expect_zero(twin.bytes, SIZE);
	attempt(READ, NULL, NULL, 0);
}

TEST(mr, every_form_of_registration_works_and_checks_its_arguments)
{
	struct iovec iov[2];
	struct fi_mr_attr attr = { iov, 1, FI_REMOTE_READ, .context = &attr };
	struct region region;
	struct fid_mr *mr;

	open_pair((struct options){ 0 });
	region = *far.memory;
	iov[0] = iov[1] = (struct iovec){ region.bytes, SIZE };
	for (int form = 0; form < 3; form++) {
		iov->iov_len = form < 2 ? SIZE : 0;
		must(form ? fi_mr_regattr(far.domain, &attr, 0, &mr) :
			    fi_mr_regv(far.domain, iov, 1, attr.access, 0, 0, 0, &mr, &attr));
		check_eq(mr->fid.context, &attr);
		region.key = fi_mr_key(mr);
		attempt(READ, NULL, &region, iov->iov_len ? 0 : FI_EACCES);
		must(fi_close(&mr->fid));
	}
	check_eq(fi_mr_regv(far.domain, iov, 2, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	check_eq(fi_mr_reg(far.domain, NULL, SIZE, FI_SEND, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	check_eq(fi_mr_reg(far.domain, iov, 8, FI_PEEK, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	check_eq(fi_mr_reg(far.domain, iov, 8, FI_SEND, 0, 0, FI_RMA_PMEM, &mr, NULL),
		 -FI_EBADFLAGS);
	attr.iface = FI_HMEM_CUDA;
	must(fi_mr_regattr(far.domain, &attr, 0, &mr));
	must(fi_close(&mr->fid));
	attr.auth_key_size = 1;
	check_eq(fi_mr_regattr(far.domain, &attr, 0, &mr), -FI_EINVAL);
}
