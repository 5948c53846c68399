// SPDX-License-Identifier: BSD-2-Clause
#include "core/calls.h"

#include "core/endpoint.h"

#define INJECT_FLAGS (FI_INJECT | IBX_NO_ENTRY)
#define ONE_IOV(buf, len) (&(struct iovec){ (void *)(buf), (len) })
#define ONE_IOC(buf, count) (&(struct fi_ioc){ (void *)(buf), (count) })

static const struct ibx_endpoint *own(const struct fid_ep *ep)
{
	return (const struct ibx_endpoint *)ep;
}

static uint64_t tx_flags(const struct fid_ep *ep)
{
	return own(ep)->tx.op_flags;
}

/* FI_INJECT among the defaults is about what is sent, so it does not apply to a read. */
static uint64_t read_flags(const struct fid_ep *ep)
{
	return tx_flags(ep) & ~FI_INJECT;
}

static uint64_t rx_flags(const struct fid_ep *ep)
{
	return own(ep)->rx.op_flags;
}

/* Messages */

static ssize_t recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
		     fi_addr_t from, void *context)
{
	return own(ep)->msg_ops.recvmsg(ep, &(struct fi_msg){ iov, desc, count, from, context, 0 },
					rx_flags(ep));
}

static ssize_t recv_one(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	return recvv(ep, ONE_IOV(buf, len), &desc, 1, from, context);
}

static ssize_t sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
		     fi_addr_t to, void *context)
{
	return own(ep)->msg_ops.sendmsg(ep, &(struct fi_msg){ iov, desc, count, to, context, 0 },
					tx_flags(ep));
}

static ssize_t send_one(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			void *context)
{
	return sendv(ep, ONE_IOV(buf, len), &desc, 1, to, context);
}

static ssize_t senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
			fi_addr_t to, void *context)
{
	return own(ep)->msg_ops.sendmsg(
		ep, &(struct fi_msg){ ONE_IOV(buf, len), &desc, 1, to, context, data },
		tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
	return own(ep)->msg_ops.sendmsg(
		ep, &(struct fi_msg){ ONE_IOV(buf, len), NULL, 1, to, NULL, 0 }, INJECT_FLAGS);
}

static ssize_t injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			  fi_addr_t to)
{
	return own(ep)->msg_ops.sendmsg(
		ep, &(struct fi_msg){ ONE_IOV(buf, len), NULL, 1, to, NULL, data },
		INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

const struct fi_ops_msg ibx_general_msg = {
	.size = sizeof(struct fi_ops_msg),
	.recv = recv_one,
	.recvv = recvv,
	.send = send_one,
	.sendv = sendv,
	.inject = inject,
	.senddata = senddata,
	.injectdata = injectdata,
};

/* Tagged messages */

#define TAGGED(iov, desc, count, peer, tag, ignore, context, data) \
	(&(struct fi_msg_tagged){ iov, desc, count, peer, tag, ignore, context, data })

static ssize_t trecvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return own(ep)->tagged_ops.recvmsg(ep,
					   TAGGED(iov, desc, count, from, tag, ignore, context, 0),
					   rx_flags(ep) & ~FI_MULTI_RECV);
}

static ssize_t trecv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
		     uint64_t tag, uint64_t ignore, void *context)
{
	return trecvv(ep, ONE_IOV(buf, len), &desc, 1, from, tag, ignore, context);
}

static ssize_t tsendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
		      fi_addr_t to, uint64_t tag, void *context)
{
	return own(ep)->tagged_ops.sendmsg(ep, TAGGED(iov, desc, count, to, tag, 0, context, 0),
					   tx_flags(ep));
}

static ssize_t tsend(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
		     uint64_t tag, void *context)
{
	return tsendv(ep, ONE_IOV(buf, len), &desc, 1, to, tag, context);
}

static ssize_t tsenddata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
			 fi_addr_t to, uint64_t tag, void *context)
{
	return own(ep)->tagged_ops.sendmsg(
		ep, TAGGED(ONE_IOV(buf, len), &desc, 1, to, tag, 0, context, data),
		tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t tinject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t tag)
{
	return own(ep)->tagged_ops.sendmsg(
		ep, TAGGED(ONE_IOV(buf, len), NULL, 1, to, tag, 0, NULL, 0), INJECT_FLAGS);
}

static ssize_t tinjectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			   fi_addr_t to, uint64_t tag)
{
	return own(ep)->tagged_ops.sendmsg(
		ep, TAGGED(ONE_IOV(buf, len), NULL, 1, to, tag, 0, NULL, data),
		INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

const struct fi_ops_tagged ibx_general_tagged = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = trecv,
	.recvv = trecvv,
	.send = tsend,
	.sendv = tsendv,
	.inject = tinject,
	.senddata = tsenddata,
	.injectdata = tinjectdata,
};

/* RMA. The remote side of these calls is as long as the local one. */

#define RMA(iov, desc, count, peer, address, key, context, data) \
	(&(struct fi_msg_rma){ iov, desc, count, peer, \
			       &(struct fi_rma_iov){ address, iov_size(iov, count), key }, 1, \
			       context, data })

static size_t iov_size(const struct iovec *iov, size_t count)
{
	size_t size = 0;

	/* The general form refuses a longer list, which need not be real. */
	for (size_t i = 0; iov && count <= IBX_SGE_LIMIT && i < count; i++)
		size += iov[i].iov_len;
	return size;
}

static ssize_t readv_many(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
	return own(ep)->rma_ops.readmsg(ep, RMA(iov, desc, count, from, address, key, context, 0),
					read_flags(ep));
}

static ssize_t read_one(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			uint64_t address, uint64_t key, void *context)
{
	return readv_many(ep, ONE_IOV(buf, len), &desc, 1, from, address, key, context);
}

static ssize_t writev_many(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			   fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
	return own(ep)->rma_ops.writemsg(ep, RMA(iov, desc, count, to, address, key, context, 0),
					 tx_flags(ep));
}

static ssize_t write_one(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			 uint64_t address, uint64_t key, void *context)
{
	return writev_many(ep, ONE_IOV(buf, len), &desc, 1, to, address, key, context);
}

static ssize_t writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
			 fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
	return own(ep)->rma_ops.writemsg(
		ep, RMA(ONE_IOV(buf, len), &desc, 1, to, address, key, context, data),
		tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_write(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
			    uint64_t address, uint64_t key)
{
	return own(ep)->rma_ops.writemsg(
		ep, RMA(ONE_IOV(buf, len), NULL, 1, to, address, key, NULL, 0), INJECT_FLAGS);
}

static ssize_t inject_writedata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				fi_addr_t to, uint64_t address, uint64_t key)
{
	return own(ep)->rma_ops.writemsg(
		ep, RMA(ONE_IOV(buf, len), NULL, 1, to, address, key, NULL, data),
		INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

const struct fi_ops_rma ibx_general_rma = {
	.size = sizeof(struct fi_ops_rma),
	.read = read_one,
	.readv = readv_many,
	.write = write_one,
	.writev = writev_many,
	.inject = inject_write,
	.writedata = writedata,
	.injectdata = inject_writedata,
};

/* Atomics */

#define ATOMIC(iov, desc, count, elements, peer, address, key, datatype, op, context) \
	(&(struct fi_msg_atomic){ iov, desc, count, peer, \
				  &(struct fi_rma_ioc){ address, elements, key }, 1, datatype, op, \
				  context, 0 })

static size_t ioc_count(const struct fi_ioc *iov, size_t count)
{
	size_t elements = 0;

	for (size_t i = 0; iov && count <= IBX_SGE_LIMIT && i < count; i++)
		elements += iov[i].count;
	return elements;
}

static ssize_t atomicv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		       fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return fi_atomicmsg(ep,
			    ATOMIC(iov, desc, count, ioc_count(iov, count), to, address, key,
				   datatype, op, context),
			    tx_flags(ep));
}

static ssize_t atomic_one(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			  fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype datatype,
			  enum fi_op op, void *context)
{
	return atomicv(ep, ONE_IOC(buf, count), &desc, 1, to, address, key, datatype, op, context);
}

static ssize_t inject_atomic(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t to,
			     uint64_t address, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	return fi_atomicmsg(
		ep,
		ATOMIC(ONE_IOC(buf, count), NULL, 1, count, to, address, key, datatype, op, NULL),
		INJECT_FLAGS);
}

static ssize_t fetchv(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
		      struct fi_ioc *result, void **result_desc, size_t result_count, fi_addr_t to,
		      uint64_t address, uint64_t key, enum fi_datatype datatype, enum fi_op op,
		      void *context)
{
	return fi_fetch_atomicmsg(ep,
				  ATOMIC(iov, desc, count, ioc_count(result, result_count), to,
					 address, key, datatype, op, context),
				  result, result_desc, result_count, tx_flags(ep));
}

static ssize_t fetch_one(struct fid_ep *ep, const void *buf, size_t count, void *desc, void *result,
			 void *result_desc, fi_addr_t to, uint64_t address, uint64_t key,
			 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return fetchv(ep, ONE_IOC(buf, count), &desc, 1, ONE_IOC(result, count), &result_desc, 1,
		      to, address, key, datatype, op, context);
}

static ssize_t comparev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
			const struct fi_ioc *compare, void **compare_desc, size_t compare_count,
			struct fi_ioc *result, void **result_desc, size_t result_count,
			fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype datatype,
			enum fi_op op, void *context)
{
	return fi_compare_atomicmsg(ep,
				    ATOMIC(iov, desc, count, ioc_count(iov, count), to, address,
					   key, datatype, op, context),
				    compare, compare_desc, compare_count, result, result_desc,
				    result_count, tx_flags(ep));
}

static ssize_t compare_one(struct fid_ep *ep, const void *buf, size_t count, void *desc,
			   const void *compare, void *compare_desc, void *result, void *result_desc,
			   fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype datatype,
			   enum fi_op op, void *context)
{
	return comparev(ep, ONE_IOC(buf, count), &desc, 1, ONE_IOC(compare, count), &compare_desc,
			1, ONE_IOC(result, count), &result_desc, 1, to, address, key, datatype, op,
			context);
}

static int valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count,
		 uint64_t flags)
{
	struct fi_atomic_attr attr;
	int ret = fi_query_atomic(&own(ep)->domain->fid, datatype, op, &attr, flags);

	if (!ret && count)
		*count = attr.count;
	return ret;
}

static int atomic_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, count, 0);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, count, FI_FETCH_ATOMIC);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(ep, datatype, op, count, FI_COMPARE_ATOMIC);
}

const struct fi_ops_atomic ibx_general_atomic = {
	.size = sizeof(struct fi_ops_atomic),
	.write = atomic_one,
	.writev = atomicv,
	.inject = inject_atomic,
	.readwrite = fetch_one,
	.readwritev = fetchv,
	.compwrite = compare_one,
	.compwritev = comparev,
	.writevalid = atomic_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
