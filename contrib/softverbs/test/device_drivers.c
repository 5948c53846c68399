/* SPDX-License-Identifier: BSD-2-Clause */
/* The profiles that bear a driver's name have its limits, its arithmetic and its faults. */
#include <sys/resource.h>
#include <unistd.h>

#include "device.h"

TestSuite(drivers, .fini = close_ends, .timeout = 60);

enum { KIB = 1 << 10, GIB = 1 << 30 };

enum {
	SRQ = 1 << 0,
	UD = 1 << 1,
	ATOMICS = 1 << 2,
	WINDOW_1 = 1 << 3,
	WINDOW_2 = 1 << 4,
	EXTENDED = 1 << 5,
	TIMESTAMPS = 1 << 6,
	THREADS = 1 << 7,
};

static const struct shape narrow = { .sges = 1 };

static const struct driver {
	const char *name;
	uint32_t vendor_id;
	int max_qp_wr;
	int max_sge;
	uint32_t max_msg_sz;
	uint64_t features;
	/* In KiB: 127 sends and 15 receives of one SGE, 1000 completions, 100 shared receives. */
	uint32_t qp_locks;
	uint32_t cq_locks;
	uint32_t srq_locks;
} drivers[] = {
	{ "mlx5", 0x02c9, 8192, 16, GIB,
	  SRQ | UD | ATOMICS | WINDOW_1 | WINDOW_2 | EXTENDED | TIMESTAMPS | THREADS, 36, 64, 8 },
	{ "irdma", 0x8086, 4063, 13, INT32_MAX, UD | WINDOW_1 | EXTENDED, 24, 68, 0 },
	{ "irdma-old", 0x8086, 4063, 13, INT32_MAX, UD | WINDOW_1 | EXTENDED, 24, 68, 0 },
	{ "bnxt_re", 0x14e4, 32768, 6, GIB, SRQ | UD | ATOMICS, 40, 64, 16 },
	{ "hns", 0x19e5, 32768, 16, 2U * GIB, SRQ | ATOMICS | EXTENDED | THREADS, 12, 32, 8 },
	{ "erdma", 0x1ded, 8192, 1, 2U * GIB, ATOMICS, 20, 32, 0 },
	{ "omni-path", 0x1175, 16383, 16, 2U * GIB, SRQ | UD | ATOMICS, 0, 0, 0 },
}, *driver;

static void connect_on(const char *profile)
{
	configure("PROFILE", profile);
	connect_ends(narrow);
}

static void on_every_driver(uint64_t (*body)(void))
{
	be_quiet();
	for (driver = drivers; driver < drivers + sizeof(drivers) / sizeof(*drivers); driver++) {
		configure("PROFILE", driver->name);
		cr_assert(in_child(body), "on %s", driver->name);
	}
}

/* Tries a queue pair, and leaves what was granted in the capacities. */
static bool grants_as(enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = near.cq, .recv_cq = near.cq, .cap = *cap, .qp_type = type
	};
	struct ibv_qp *qp = ibv_create_qp(near.pd, &attr);

	*cap = attr.cap;
	return qp && !ibv_destroy_qp(qp);
}

static bool grants(uint32_t sends, uint32_t receives, uint32_t inline_size)
{
	return grants_as(IBV_QPT_RC, &(struct ibv_qp_cap){ sends, receives, 1, 1, inline_size });
}

static uint32_t inline_granted(uint32_t size)
{
	struct ibv_qp_cap cap = { 1, 1, 1, 1, size };

	must(grants_as(IBV_QPT_RC, &cap));
	return cap.max_inline_data;
}

static bool grants_srq(uint32_t depth)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = depth, .max_sge = 1 } };
	struct ibv_srq *srq = ibv_create_srq(near.pd, &init);

	return srq && !ibv_destroy_srq(srq);
}

static bool grants_cq(int size)
{
	struct ibv_cq *cq = ibv_create_cq(near.id->verbs, size, NULL, NULL, 0);

	return cq && !ibv_destroy_cq(cq);
}

static bool grants_extended_cq(uint64_t fields)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 1, .wc_flags = fields };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(near.id->verbs, &attr);

	return cq && !ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
}

static bool grants_window(enum ibv_mw_type type)
{
	struct ibv_mw *mw = ibv_alloc_mw(near.pd, type);

	return mw && !ibv_dealloc_mw(mw);
}

static bool grants_thread_domain(void)
{
	struct ibv_td *td = ibv_alloc_td(near.id->verbs, &(struct ibv_td_init_attr){ 0 });

	return td && !ibv_dealloc_td(td);
}

static uint64_t has_its_features(void)
{
	connect_ends(narrow);
	return driver->features ==
	       (SRQ * grants_srq(1) |
		UD * grants_as(IBV_QPT_UD, &(struct ibv_qp_cap){ 1, 1, 1, 1, 0 }) |
		ATOMICS * !post(&near, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8) |
		WINDOW_1 * grants_window(IBV_MW_TYPE_1) | WINDOW_2 * grants_window(IBV_MW_TYPE_2) |
		EXTENDED * grants_extended_cq(IBV_WC_STANDARD_FLAGS) |
		TIMESTAMPS * grants_extended_cq(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) |
		THREADS * grants_thread_domain());
}

Test(drivers, each_has_its_features_and_no_others)
{
	on_every_driver(has_its_features);
}

static uint64_t keeps_its_limits(void)
{
	struct ibv_device_attr device;
	struct ibv_port_attr port;

	connect_ends(narrow);
	must(!ibv_query_device(near.id->verbs, &device) &&
	     !ibv_query_port(near.id->verbs, 1, &port));
	must(device.vendor_id == driver->vendor_id && device.max_qp_wr == driver->max_qp_wr);
	must(device.max_sge == driver->max_sge && port.max_msg_sz == driver->max_msg_sz);
	must(!device.max_srq == !(driver->features & SRQ));
	must(!device.atomic_cap == !(driver->features & ATOMICS));
	must(grants(device.max_qp_wr, 1, 0) && !grants(device.max_qp_wr + 1, 1, 0));
	must(!grants_as(IBV_QPT_RC, &(struct ibv_qp_cap){ 1, 1, device.max_sge + 1, 1, 0 }));
	return !grants_cq(device.max_cqe + 1);
}

Test(drivers, each_advertises_its_limits_and_keeps_them)
{
	on_every_driver(keeps_its_limits);
}

static uint64_t carries_data(void)
{
	connect_ends(narrow);
	fill(near.buffer, 300, 1);
	must(!post_receive(&far, 0, 100) && !post_receive(&far, 1000, 8));
	must(!perform(&near, IBV_WR_SEND_WITH_IMM, 0, 100));
	must(!perform(&near, IBV_WR_RDMA_WRITE_WITH_IMM, 100, 100));
	must(!perform(&far, IBV_WR_RDMA_READ, 200, 100));
	return is_filled(far.buffer, 300, 1);
}

Test(drivers, each_carries_data)
{
	on_every_driver(carries_data);
}

static void limit_locking(uint32_t kib)
{
	struct rlimit limit;

	must(!getrlimit(RLIMIT_MEMLOCK, &limit));
	limit.rlim_cur = kib * KIB;
	must(!setrlimit(RLIMIT_MEMLOCK, &limit));
}

/* Each queue fits twice in a row in what it locks, and not in less. */
#define must_lock(kib, attempt) \
	do { \
		limit_locking(kib); \
		for (int round = 0; round < 2; round++) \
			must(attempt); \
		limit_locking((kib) ? (kib)-1 : 0); \
		must(!(kib) || (!(attempt) && errno == ENOMEM)); \
	} while (0)

static uint64_t locks_its_queues(void)
{
	uint32_t one_cq;

	resolve(&near, narrow, start_listener(narrow));
	near.pd = ibv_alloc_pd(near.id->verbs);
	must(near.pd);
	if (driver->features & SRQ)
		must_lock(driver->srq_locks, grants_srq(100));
	must_lock(driver->cq_locks, grants_cq(1000));
	one_cq = driver->cq_locks;
	limit_locking(one_cq);
	near.cq = ibv_create_cq(near.id->verbs, 1000, NULL, NULL, 0);
	must(near.cq);
	must_lock(one_cq + driver->qp_locks, grants(127, 15, 0));
	return true;
}

Test(drivers, queues_count_as_locked_memory)
{
	if (getpagesize() != 4 * KIB)
		cr_skip_test("the sizes are for pages of 4 KiB");
	configure("MEMLOCK", "on");
	on_every_driver(locks_its_queues);
}

Test(drivers, mlx5_trades_depth_for_inline_data)
{
	struct ibv_qp_cap cap = { 127, 15, 1, 1, 256 };

	connect_on("mlx5");
	cr_assert(grants(4096, 1, 256) && !grants(4097, 1, 256) && errno == EINVAL);
	cr_assert(grants(1, 1, 316) && !grants(1, 1, 317));
	must(grants_as(IBV_QPT_RC, &cap));
	cr_assert(cap.max_send_wr == 128 && cap.max_recv_wr == 16 && cap.max_inline_data == 316);
}

Test(drivers, mlx5_binds_at_most_2_gib)
{
	struct ibv_mw_bind bind = { .bind_info.length = UINT64_C(2) * GIB + 1 };
	struct ibv_mw *mw;

	connect_on("mlx5");
	mw = ibv_alloc_mw(near.pd, IBV_MW_TYPE_1);
	must(mw);
	bind.bind_info.mr = near.mr;
	expect_report(ibv_bind_mw(near.qp, mw, &bind) == EINVAL, "at most 2 GiB");
	must(!ibv_dealloc_mw(mw));
}

static enum ibv_wc_opcode polled_opcode(enum ibv_wr_opcode opcode)
{
	must(!post_receive(&far, 0, 8) && !perform(&near, opcode, 0, 8));
	return next_completion(&far).opcode;
}

static enum ibv_wc_opcode read_opcode(enum ibv_wr_opcode opcode)
{
	enum ibv_wc_opcode result;

	must(!post_receive(&far, 0, 8) && !perform(&near, opcode, 0, 8));
	must(!ibv_start_poll(far.extended, &(struct ibv_poll_cq_attr){ 0 }));
	result = ibv_wc_read_opcode(far.extended);
	must(!(ibv_wc_read_wc_flags(far.extended) & IBV_WC_WITH_IMM) == (opcode == IBV_WR_SEND));
	ibv_end_poll(far.extended);
	return result;
}

Test(drivers, irdma_reads_every_receive_as_a_send)
{
	configure("PROFILE", "irdma");
	connect_ends((struct shape){ .fields = IBV_WC_STANDARD_FLAGS });
	cr_assert_eq(read_opcode(IBV_WR_SEND), IBV_WC_SEND);
	cr_assert_eq(read_opcode(IBV_WR_RDMA_WRITE_WITH_IMM), IBV_WC_SEND);
	cr_assert_eq(polled_opcode(IBV_WR_SEND_WITH_IMM), IBV_WC_RECV);
	cr_assert_eq(polled_opcode(IBV_WR_RDMA_WRITE_WITH_IMM), IBV_WC_RECV_RDMA_WITH_IMM);
}

Test(drivers, old_irdma_cannot_tell_a_write_from_a_send)
{
	configure("PROFILE", "irdma-old");
	connect_ends((struct shape){ .fields = IBV_WC_STANDARD_FLAGS });
	cr_assert_eq(read_opcode(IBV_WR_SEND), IBV_WC_RECV);
	cr_assert_eq(read_opcode(IBV_WR_SEND_WITH_IMM), IBV_WC_RECV_RDMA_WITH_IMM);
	cr_assert_eq(read_opcode(IBV_WR_RDMA_WRITE_WITH_IMM), IBV_WC_RECV_RDMA_WITH_IMM);
	cr_assert_eq(polled_opcode(IBV_WR_RDMA_WRITE_WITH_IMM), IBV_WC_RECV);
}

Test(drivers, irdma_needs_an_empty_list_to_be_null)
{
	struct ibv_recv_wr *bad, empty = { 0 };
	struct request request;

	connect_on("irdma");
	expect_report(post(&near, IBV_WR_RDMA_WRITE, 0, 0) == EINVAL, "sg_list[0]");
	expect_report(post(&near, IBV_WR_RDMA_READ, 0, 0) == EINVAL, "sg_list[0]");
	expect_report(post_receive(&far, 0, 0) == EINVAL, "sg_list[0]");
	cr_assert(!ibv_post_recv(far.qp, &empty, &bad) && !perform(&near, IBV_WR_SEND, 0, 0));
	prepare(&request, &near, IBV_WR_RDMA_READ, 0, 0);
	request.wr.sg_list = NULL;
	cr_assert(!submit(&near, &request) && !next_completion(&near).status);
}

Test(drivers, irdma_has_101_inline_bytes)
{
	connect_on("irdma");
	cr_assert(inline_granted(101) == 101 && !grants(1, 1, 102));
}

Test(drivers, bnxt_re_advertises_windows_that_it_lacks)
{
	struct ibv_device_attr device;

	connect_on("bnxt_re");
	must(!ibv_query_device(near.id->verbs, &device));
	cr_assert(device.max_mw && device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	cr_assert(!ibv_alloc_mw(near.pd, IBV_MW_TYPE_2) && errno == EOPNOTSUPP);
	expect_report(!grants_srq(device.max_srq_wr), "less than max_srq_wr");
}

Test(drivers, bnxt_re_has_96_inline_bytes_and_messages_of_1_gib)
{
	connect_on("bnxt_re");
	cr_assert(inline_granted(1) == 96 && !grants(1, 1, 97));
	expect_report(perform(&near, IBV_WR_RDMA_WRITE, 0, GIB + 1) == IBV_WC_LOC_LEN_ERR,
		      "at most 1073741824 bytes");
}

Test(drivers, hns_clamps_inline_data_and_needs_a_send_queue)
{
	struct request request;

	connect_on("hns");
	cr_assert(inline_granted(256) == 32 && inline_granted(9) == 16);
	prepare(&request, &near, IBV_WR_RDMA_WRITE, 0, 33);
	request.wr.send_flags |= IBV_SEND_INLINE;
	expect_report(submit(&near, &request) == EINVAL, "max_inline_data");
	expect_report(!grants(0, 1, 0) && errno == EINVAL, "needs max_send_wr");
	cr_assert(grants(1, 0, 0));
}

Test(drivers, erdma_needs_a_receive_queue_and_an_sge_in_a_read)
{
	struct request request;

	connect_on("erdma");
	cr_assert_eq(near.id->verbs->device->transport_type, IBV_TRANSPORT_IWARP);
	expect_report(!grants(1, 0, 0) && errno == EINVAL, "max_recv_wr above 0");
	prepare(&request, &near, IBV_WR_RDMA_READ, 0, 0);
	expect_report(submit(&near, &request) == EINVAL, "sg_list[0]");
	request.wr.num_sge = 1;
	cr_assert(!submit(&near, &request) && !next_completion(&near).status);
}

Test(drivers, erdma_refuses_posts_in_the_error_state)
{
	connect_on("erdma");
	move_to(near.qp, IBV_QPS_ERR);
	expect_report(post(&near, IBV_WR_SEND, 0, 8) == -EIO, "error state");
	expect_report(post_receive(&near, 0, 8) == -EIO, "error state");
	cr_assert(has_no_completion(&near));
}

Test(drivers, erdma_has_only_ipv4)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6 };

	configure("PROFILE", "erdma");
	must(!rdma_create_id(NULL, &listener.id, NULL, RDMA_PS_TCP));
	must(!rdma_bind_addr(listener.id, (struct sockaddr *)&address));
	expect_report(rdma_listen(listener.id, 1) && errno == EAFNOSUPPORT, "only IPv4");

	address.sin6_addr = in6addr_loopback;
	must(!rdma_create_id(NULL, &near.id, NULL, RDMA_PS_TCP));
	if (rdma_resolve_addr(near.id, NULL, (struct sockaddr *)&address, PATIENCE_MS))
		cr_skip_test("the loopback interface has no IPv6");
	must(!rdma_resolve_route(near.id, PATIENCE_MS));
	expect_report(rdma_connect(near.id, NULL) && errno == EAFNOSUPPORT, "only IPv4");
}

Test(drivers, omni_path_ignores_the_inline_flag)
{
	struct request request;

	connect_on("omni-path");
	cr_assert_eq(inline_granted(256), 0);
	prepare(&request, &near, IBV_WR_RDMA_WRITE, 0, 8);
	request.wr.send_flags |= IBV_SEND_INLINE;
	cr_assert(!submit(&near, &request) && !next_completion(&near).status);
	request.sge.lkey = 0;
	expect_report(submit(&near, &request) == EINVAL, "lkey 0 names no");
}

Test(drivers, omni_path_checks_the_key_of_an_empty_read)
{
	connect_on("omni-path");
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, 0), IBV_WC_SUCCESS);
	near.remote.rkey = 0;
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 0), IBV_WC_SUCCESS);
	expect_report(perform(&near, IBV_WR_RDMA_READ, 0, 0) == IBV_WC_REM_ACCESS_ERR, "rkey 0");
}

Test(drivers, omni_path_refuses_an_atomic_into_an_unaligned_buffer)
{
	struct request request;

	connect_on("omni-path");
	prepare(&request, &near, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	request.sge.addr += 4;
	expect_report(submit(&near, &request) == EINVAL, "multiple of 8");
}
