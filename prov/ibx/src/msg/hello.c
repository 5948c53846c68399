// SPDX-License-Identifier: BSD-2-Clause
#include "msg/hello.h"

#include <endian.h>

#include "core/endpoint.h"
#include "log.h"

int ibx_msg_hello_write(struct ibx_msg_hello *hello, const void *data, size_t size)
{
	if (size && !data)
		return ibx_fail(FI_EINVAL, EP_CTRL, "connection data of %zu bytes is NULL", size);
	/* fi_cm(3) has it so. */
	if (size > IBX_MSG_DATA_LIMIT) {
		ibx_warn(EP_CTRL, "connection data is cut from %zu bytes to %d", size,
			 IBX_MSG_DATA_LIMIT);
		size = IBX_MSG_DATA_LIMIT;
	}
	*hello = (struct ibx_msg_hello){ IBX_MSG_MAGIC, size, 0, { 0 } };
	if (size)
		memcpy(hello->data, data, size);
	return offsetof(struct ibx_msg_hello, data) + size;
}

bool ibx_msg_hello_read(const struct ibx_cm_event *from, struct ibx_event *event,
			uint32_t *flush_key)
{
	struct ibx_msg_hello hello;

	memcpy(&hello, from->hello, sizeof(hello));
	if (hello.magic != IBX_MSG_MAGIC || hello.size > IBX_MSG_DATA_LIMIT)
		return false;
	memcpy(event->data, hello.data, hello.size);
	event->size = hello.size;
	*flush_key = le32toh(hello.flush_key);
	return true;
}

int ibx_msg_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return ibx_give_option(IBX_MSG_DATA_LIMIT, value, size);
}
