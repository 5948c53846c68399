// SPDX-License-Identifier: BSD-2-Clause
#include "core/proxy.h"

#include "unsupported.h"

static struct fid_ep *behind(const void *proxy)
{
	return &((const struct ibx_proxy *)proxy)->ep->fid;
}

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	return fi_recv(behind(fid), buf, len, desc, from, context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, void *context)
{
	return fi_recvv(behind(fid), iov, desc, count, from, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return fi_recvmsg(behind(fid), msg, flags);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return fi_trecv(behind(fid), buf, len, desc, from, tag, ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return fi_trecvv(behind(fid), iov, desc, count, from, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return fi_trecvmsg(behind(fid), msg, flags);
}

static ssize_t cancel(struct fid *fid, void *context)
{
	return fi_cancel(&behind(fid)->fid, context);
}

static int get_option(struct fid *fid, int level, int name, void *value, size_t *size)
{
	return fi_getopt(&behind(fid)->fid, level, name, value, size);
}

static int set_option(struct fid *fid, int level, int name, const void *value, size_t size)
{
	return fi_setopt(&behind(fid)->fid, level, name, value, size);
}

static int get_name(struct fid *fid, void *name, size_t *size)
{
	return fi_getname(&behind(fid)->fid, name, size);
}

#define NO_SENDS \
	IBX_EOPNOTSUPP, IBX_EOPNOTSUPP, IBX_EOPNOTSUPP, IBX_EOPNOTSUPP, IBX_EOPNOTSUPP, \
		IBX_EOPNOTSUPP

static struct fi_ops_msg msg_ops = { sizeof(msg_ops), msg_recv, msg_recvv, msg_recvmsg, NO_SENDS };
static struct fi_ops_tagged tagged_ops = { sizeof(tagged_ops), tagged_recv, tagged_recvv,
					   tagged_recvmsg, NO_SENDS };
static struct fi_ops_ep ep_ops = IBX_EP_OPS(cancel, get_option, set_option);
static struct fi_ops_cm cm_ops = IBX_NAME_OPS(IBX_ENOSYS, get_name);

void ibx_proxy_init(struct ibx_proxy *proxy, struct ibx_endpoint *ep, struct fi_ops *ops,
		    void *context)
{
	*proxy = (struct ibx_proxy){
		{ .fid = { FI_CLASS_RX_CTX, context, ops }, .ops = &ep_ops, .cm = &cm_ops }, ep
	};
	ibx_refuse_transfers(&proxy->fid);
	proxy->fid.msg = &msg_ops;
	proxy->fid.tagged = &tagged_ops;
}
