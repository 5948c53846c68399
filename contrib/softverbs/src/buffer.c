/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Buffers that the library allocates, which the examples of rdma-core 65 use. Any memory will do.
 */
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <unistd.h>

#include "device.h"
#include "report.h"

/* Opaque to applications. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *address;
	size_t size;
};

/* Older headers lack these. */
void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **result);
void ibv_free_buf(struct ibv_buf *buffer);
struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address,
			      size_t length, int access);

void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **result)
{
	struct ibv_buf *buffer = sv_object_allocate(sizeof(*buffer), __func__);

	if (!buffer || sv_errno(posix_memalign(&buffer->address, getpagesize(), size))) {
		free(buffer);
		return NULL;
	}
	buffer->pd = pd;
	buffer->size = size;
	*result = buffer;
	return buffer->address;
}

void ibv_free_buf(struct ibv_buf *buffer)
{
	free(buffer->address);
	free(buffer);
}

struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address,
			      size_t length, int access)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)buffer->address;

	if (pd != buffer->pd || offset > buffer->size || length > buffer->size - offset)
		return sv_refuse(sv_null(EINVAL),
				 "ibv_reg_buf_mr: the range must lie in a buffer of that domain");
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}
