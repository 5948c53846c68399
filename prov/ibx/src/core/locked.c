// SPDX-License-Identifier: BSD-2-Clause
#include "core/locked.h"

#include "core/endpoint.h"

#define UNPACK(...) __VA_ARGS__

#define LOCKED(table, call, arguments, ...) \
	static ssize_t table##_##call(struct fid_ep *fid, __VA_ARGS__) \
	{ \
		struct ibx_endpoint *ep = (struct ibx_endpoint *)fid; \
		ssize_t ret; \
\
		pthread_mutex_lock(ep->lock); \
		ret = ep->table##_ops.call(fid, UNPACK arguments); \
		pthread_mutex_unlock(ep->lock); \
		return ret; \
	}

LOCKED(msg, recv, (buf, len, desc, peer, context), void *buf, size_t len, void *desc,
       fi_addr_t peer, void *context)
LOCKED(msg, recvv, (iov, descs, count, peer, context), const struct iovec *iov, void **descs,
       size_t count, fi_addr_t peer, void *context)
LOCKED(msg, recvmsg, (msg, flags), const struct fi_msg *msg, uint64_t flags)
LOCKED(msg, send, (buf, len, desc, peer, context), const void *buf, size_t len, void *desc,
       fi_addr_t peer, void *context)
LOCKED(msg, sendv, (iov, descs, count, peer, context), const struct iovec *iov, void **descs,
       size_t count, fi_addr_t peer, void *context)
LOCKED(msg, sendmsg, (msg, flags), const struct fi_msg *msg, uint64_t flags)
LOCKED(msg, inject, (buf, len, peer), const void *buf, size_t len, fi_addr_t peer)
LOCKED(msg, senddata, (buf, len, desc, data, peer, context), const void *buf, size_t len,
       void *desc, uint64_t data, fi_addr_t peer, void *context)
LOCKED(msg, injectdata, (buf, len, data, peer), const void *buf, size_t len, uint64_t data,
       fi_addr_t peer)

struct fi_ops_msg ibx_locked_msg = {
	.size = sizeof(ibx_locked_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

LOCKED(tagged, recv, (buf, len, desc, peer, tag, ignore, context), void *buf, size_t len,
       void *desc, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
LOCKED(tagged, recvv, (iov, descs, count, peer, tag, ignore, context), const struct iovec *iov,
       void **descs, size_t count, fi_addr_t peer, uint64_t tag, uint64_t ignore, void *context)
LOCKED(tagged, recvmsg, (msg, flags), const struct fi_msg_tagged *msg, uint64_t flags)
LOCKED(tagged, send, (buf, len, desc, peer, tag, context), const void *buf, size_t len, void *desc,
       fi_addr_t peer, uint64_t tag, void *context)
LOCKED(tagged, sendv, (iov, descs, count, peer, tag, context), const struct iovec *iov,
       void **descs, size_t count, fi_addr_t peer, uint64_t tag, void *context)
LOCKED(tagged, sendmsg, (msg, flags), const struct fi_msg_tagged *msg, uint64_t flags)
LOCKED(tagged, inject, (buf, len, peer, tag), const void *buf, size_t len, fi_addr_t peer,
       uint64_t tag)
LOCKED(tagged, senddata, (buf, len, desc, data, peer, tag, context), const void *buf, size_t len,
       void *desc, uint64_t data, fi_addr_t peer, uint64_t tag, void *context)
LOCKED(tagged, injectdata, (buf, len, data, peer, tag), const void *buf, size_t len, uint64_t data,
       fi_addr_t peer, uint64_t tag)

struct fi_ops_tagged ibx_locked_tagged = {
	.size = sizeof(ibx_locked_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};

LOCKED(rma, read, (buf, len, desc, peer, address, key, context), void *buf, size_t len, void *desc,
       fi_addr_t peer, uint64_t address, uint64_t key, void *context)
LOCKED(rma, readv, (iov, descs, count, peer, address, key, context), const struct iovec *iov,
       void **descs, size_t count, fi_addr_t peer, uint64_t address, uint64_t key, void *context)
LOCKED(rma, readmsg, (msg, flags), const struct fi_msg_rma *msg, uint64_t flags)
LOCKED(rma, write, (buf, len, desc, peer, address, key, context), const void *buf, size_t len,
       void *desc, fi_addr_t peer, uint64_t address, uint64_t key, void *context)
LOCKED(rma, writev, (iov, descs, count, peer, address, key, context), const struct iovec *iov,
       void **descs, size_t count, fi_addr_t peer, uint64_t address, uint64_t key, void *context)
LOCKED(rma, writemsg, (msg, flags), const struct fi_msg_rma *msg, uint64_t flags)
LOCKED(rma, inject, (buf, len, peer, address, key), const void *buf, size_t len, fi_addr_t peer,
       uint64_t address, uint64_t key)
LOCKED(rma, writedata, (buf, len, desc, data, peer, address, key, context), const void *buf,
       size_t len, void *desc, uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
       void *context)
LOCKED(rma, injectdata, (buf, len, data, peer, address, key), const void *buf, size_t len,
       uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key)

struct fi_ops_rma ibx_locked_rma = {
	.size = sizeof(ibx_locked_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};

LOCKED(atomic, writemsg, (msg, flags), const struct fi_msg_atomic *msg, uint64_t flags)
LOCKED(atomic, readwritemsg, (msg, result, result_descs, result_count, flags),
       const struct fi_msg_atomic *msg, struct fi_ioc *result, void **result_descs,
       size_t result_count, uint64_t flags)
LOCKED(atomic, compwritemsg,
       (msg, compare, compare_descs, compare_count, result, result_descs, result_count, flags),
       const struct fi_msg_atomic *msg, const struct fi_ioc *compare, void **compare_descs,
       size_t compare_count, struct fi_ioc *result, void **result_descs, size_t result_count,
       uint64_t flags)

const struct fi_ops_atomic ibx_locked_atomic = {
	.writemsg = atomic_writemsg,
	.readwritemsg = atomic_readwritemsg,
	.compwritemsg = atomic_compwritemsg,
};
