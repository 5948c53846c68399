// SPDX-License-Identifier: BSD-2-Clause
/* The calls of a domain with FI_HMEM. Those with only host memory go on to the usual ones. */
#include "core/calls.h"
#include "core/gpu.h"
#include "core/mr.h"
#include "log.h"

static const struct ibx_endpoint *own(const struct fid_ep *fid)
{
	return (const struct ibx_endpoint *)fid;
}

/* Whether that much is known without asking a driver. */
IBX_INLINE bool is_on_host(const struct fid_ep *fid, const struct ibx_mr *mr)
{
	return likely(mr ? !mr->may_be_on_gpu : !own(fid)->gpu.asks_driver);
}

static bool is_on_gpu(const struct fid_ep *fid, const void *buffer, const struct ibx_mr *mr)
{
	bool forbids_driver = own(fid)->gpu.forbids_driver;
	struct ibx_allocation allocation;

	return !is_on_host(fid, mr) &&
	       (ibx_mr_counts_as_gpu(mr, forbids_driver) ||
		(!forbids_driver && ibx_gpu_identify((uintptr_t)buffer, &allocation)));
}

/* The general form refuses a longer list, which need not be real. */
static uint64_t flag_for(const struct fid_ep *fid, const struct iovec *iov, void **desc,
			 size_t count)
{
	for (size_t i = 0; iov && count <= IBX_SGE_LIMIT && i < count; i++)
		if (iov[i].iov_len && is_on_gpu(fid, iov[i].iov_base, desc ? desc[i] : NULL))
			return FI_HMEM;
	return 0;
}

bool ibx_refuses_atomic(const struct ibx_endpoint *ep, const struct fi_ioc *ioc, void **desc,
			size_t count)
{
	for (size_t i = 0; ioc && count <= IBX_SGE_LIMIT && i < count; i++) {
		if (ioc[i].count && is_on_gpu(&ep->fid, ioc[i].addr, desc ? desc[i] : NULL)) {
			ibx_warn(EP_DATA, "an atomic cannot use GPU memory");
			return true;
		}
	}
	return false;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these take types and lists of parameters. */
#define GENERAL_FORM(table, call, type) \
	static ssize_t table##_##call(struct fid_ep *fid, const type *msg, uint64_t flags) \
	{ \
		return own(fid)->unguarded.table.call( \
			fid, msg, flags | flag_for(fid, msg->msg_iov, msg->desc, msg->iov_count)); \
	}

/* The forms of core/calls.h come back to a general form above. */
#define SHORT_FORM(table, call, descriptor, parameters, arguments) \
	static IBX_JUMPS ssize_t table##_##call parameters \
	{ \
		return is_on_host(fid, descriptor) ? own(fid)->unguarded.table.call arguments : \
						     ibx_general_##table.call arguments; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

GENERAL_FORM(msg, recvmsg, struct fi_msg)
GENERAL_FORM(msg, sendmsg, struct fi_msg)
GENERAL_FORM(tagged, recvmsg, struct fi_msg_tagged)
GENERAL_FORM(tagged, sendmsg, struct fi_msg_tagged)
GENERAL_FORM(rma, readmsg, struct fi_msg_rma)
GENERAL_FORM(rma, writemsg, struct fi_msg_rma)

/* clang-format off */
#define BUFFER struct fid_ep *fid, void *buf, size_t len
#define SOURCE struct fid_ep *fid, const void *buf, size_t len

SHORT_FORM(msg, recv, desc, (BUFFER, void *desc, fi_addr_t from, void *context),
	   (fid, buf, len, desc, from, context))
SHORT_FORM(msg, send, desc, (SOURCE, void *desc, fi_addr_t to, void *context),
	   (fid, buf, len, desc, to, context))
SHORT_FORM(msg, inject, NULL, (SOURCE, fi_addr_t to), (fid, buf, len, to))
SHORT_FORM(tagged, recv, desc,
	   (BUFFER, void *desc, fi_addr_t from, uint64_t tag, uint64_t ignore, void *context),
	   (fid, buf, len, desc, from, tag, ignore, context))
SHORT_FORM(tagged, send, desc, (SOURCE, void *desc, fi_addr_t to, uint64_t tag, void *context),
	   (fid, buf, len, desc, to, tag, context))
SHORT_FORM(tagged, senddata, desc,
	   (SOURCE, void *desc, uint64_t data, fi_addr_t to, uint64_t tag, void *context),
	   (fid, buf, len, desc, data, to, tag, context))
SHORT_FORM(tagged, inject, NULL, (SOURCE, fi_addr_t to, uint64_t tag), (fid, buf, len, to, tag))
SHORT_FORM(tagged, injectdata, NULL, (SOURCE, uint64_t data, fi_addr_t to, uint64_t tag),
	   (fid, buf, len, data, to, tag))
SHORT_FORM(rma, read, desc,
	   (BUFFER, void *desc, fi_addr_t from, uint64_t address, uint64_t key, void *context),
	   (fid, buf, len, desc, from, address, key, context))
SHORT_FORM(rma, write, desc,
	   (SOURCE, void *desc, fi_addr_t to, uint64_t address, uint64_t key, void *context),
	   (fid, buf, len, desc, to, address, key, context))
SHORT_FORM(rma, inject, NULL, (SOURCE, fi_addr_t to, uint64_t address, uint64_t key),
	   (fid, buf, len, to, address, key))
/* clang-format on */

static bool refuses_operand(const struct fid_ep *fid, const struct fi_msg_atomic *msg)
{
	return msg->op != FI_ATOMIC_READ &&
	       ibx_refuses_atomic(own(fid), msg->msg_iov, msg->desc, msg->iov_count);
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return refuses_operand(fid, msg) ? -FI_EOPNOTSUPP :
					   own(fid)->unguarded.atomic.writemsg(fid, msg, flags);
}

static ssize_t atomic_readwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				   struct fi_ioc *result, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	if (refuses_operand(fid, msg) ||
	    ibx_refuses_atomic(own(fid), result, result_desc, result_count))
		return -FI_EOPNOTSUPP;
	return own(fid)->unguarded.atomic.readwritemsg(fid, msg, result, result_desc, result_count,
						       flags);
}

static ssize_t atomic_compwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compare, void **compare_desc,
				   size_t compare_count, struct fi_ioc *result, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	if (refuses_operand(fid, msg) ||
	    ibx_refuses_atomic(own(fid), compare, compare_desc, compare_count) ||
	    ibx_refuses_atomic(own(fid), result, result_desc, result_count))
		return -FI_EOPNOTSUPP;
	return own(fid)->unguarded.atomic.compwritemsg(fid, msg, compare, compare_desc,
						       compare_count, result, result_desc,
						       result_count, flags);
}

#define GUARD(table, call) (ep->table##_ops.call = table##_##call)

void ibx_guard_calls(struct ibx_endpoint *ep)
{
	if (!ep->domain->direct)
		return;
	ep->unguarded =
		(struct ibx_calls){ ep->msg_ops, ep->tagged_ops, ep->rma_ops, ep->atomic_ops };
	GUARD(msg, recv);
	GUARD(msg, recvmsg);
	GUARD(msg, send);
	GUARD(msg, sendmsg);
	GUARD(tagged, recv);
	GUARD(tagged, recvmsg);
	GUARD(tagged, send);
	GUARD(tagged, senddata);
	GUARD(tagged, sendmsg);
	GUARD(rma, read);
	GUARD(rma, readmsg);
	GUARD(rma, write);
	GUARD(rma, writemsg);
	GUARD(atomic, writemsg);
	GUARD(atomic, readwritemsg);
	GUARD(atomic, compwritemsg);
	/* With FI_MR_HMEM, fi_msg(3) allows an inject only host memory. */
	if (!ep->gpu.asks_driver)
		return;
	GUARD(msg, inject);
	GUARD(tagged, inject);
	GUARD(tagged, injectdata);
	GUARD(rma, inject);
}
