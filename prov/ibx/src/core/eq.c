// SPDX-License-Identifier: BSD-2-Clause
#include "core/eq.h"

#include <stdlib.h>

#include "clock.h"
#include "log.h"
#include "unsupported.h"

void ibx_eq_report(struct ibx_eq *eq, struct ibx_event *event)
{
	event->eq = eq;
	ibx_list_append(&eq->events, &event->list);
	ibx_wait_wake(&eq->wait);
}

void ibx_eq_withdraw(struct ibx_event *event)
{
	if (!event->eq)
		return;
	ibx_list_remove(&event->list);
	event->eq = NULL;
	fi_freeinfo(event->info);
	event->info = NULL;
	if (event->written)
		free(event);
}

static uint8_t *written_data(struct ibx_event *event)
{
	return (uint8_t *)event + offsetof(struct ibx_event, data);
}

static ssize_t copy_event(struct ibx_event *event, void *buf, size_t len)
{
	struct fi_eq_cm_entry entry = { event->fid, event->info };
	size_t size;

	if (!buf || len < (event->written ? event->size : sizeof(entry)))
		return ibx_fail(FI_ETOOSMALL, EQ, "the event does not fit in %zu bytes", len);
	if (event->written) {
		memcpy(buf, written_data(event), event->size);
		return event->size;
	}
	size = ibx_min(event->size, len - sizeof(entry));
	memcpy(buf, &entry, sizeof(entry));
	memcpy((char *)buf + sizeof(entry), event->data, size);
	return sizeof(entry) + size;
}

static ssize_t take(struct ibx_eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct ibx_event *event = ibx_list_first(&eq->events, struct ibx_event, list);
	ssize_t ret;

	if (!event)
		return -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	ret = copy_event(event, buf, len);
	if (ret < 0)
		return ret;
	if (type)
		*type = event->type;
	if (!(flags & FI_PEEK)) {
		event->info = NULL;
		ibx_eq_withdraw(event);
	}
	return ret;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;
	ssize_t ret;

	ibx_lock(eq->wait.lock);
	ibx_wait_progress(&eq->wait);
	ret = take(eq, type, buf, len, flags);
	ibx_unlock(eq->wait.lock);
	return ret;
}

static bool has_event(void *eq)
{
	return !ibx_list_is_empty(&((struct ibx_eq *)eq)->events);
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;
	ssize_t ret;

	ibx_lock(eq->wait.lock);
	ret = ibx_wait_until(&eq->wait, ibx_deadline(timeout), has_event, eq);
	if (!ret || ret == -FI_ETIMEDOUT || ret == -FI_EINTR)
		ret = take(eq, type, buf, len, flags);
	ibx_unlock(eq->wait.lock);
	return ret;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;
	ssize_t ret = -FI_EAGAIN;
	struct ibx_event *event;

	ibx_lock(eq->wait.lock);
	event = ibx_list_first(&eq->events, struct ibx_event, list);
	if (event && event->error) {
		entry->fid = event->fid;
		entry->context = event->fid->context;
		entry->data = 0;
		entry->err = event->error;
		entry->prov_errno = event->status;
		memcpy(eq->error_data, event->data, event->size);
		ibx_give_error_data(eq->fabric->fid.api_version, eq->error_data, event->size,
				    &entry->err_data, &entry->err_data_size);
		if (!(flags & FI_PEEK))
			ibx_eq_withdraw(event);
		ret = sizeof(*entry);
	}
	ibx_unlock(eq->wait.lock);
	return ret;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;
	struct ibx_event *event;

	if (!buf || !len || len > INT32_MAX)
		return -FI_EINVAL;
	event = malloc(sizeof(*event) + len);
	if (!event)
		return -FI_ENOMEM;
	*event = (struct ibx_event){ .type = type, .written = true, .size = len };
	memcpy(written_data(event), buf, len);
	ibx_lock(eq->wait.lock);
	ibx_eq_report(eq, event);
	ibx_unlock(eq->wait.lock);
	return len;
}

/* prov_errno is rdma_cm's status: a negative errno, or InfiniBand's reason for a reject. */
static const char *describe(int status)
{
	switch (status) {
	case 0:
		return "the connection ended";
	case 4:
		return "the peer timed out";
	case 8:
		return "nobody listens at that address";
	case 28:
		return "the peer rejected the connection";
	default:
		return status < 0 ? fi_strerror(-status) : "the connection manager refused";
	}
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return ibx_give_text(describe(prov_errno), buf, len);
}

int ibx_eq_trywait(struct ibx_eq *eq)
{
	int ret;

	ibx_lock(eq->wait.lock);
	ret = ibx_wait_arm(&eq->wait);
	if (!ret && has_event(eq))
		ret = -FI_EAGAIN;
	ibx_unlock(eq->wait.lock);
	return ret;
}

int ibx_eq_bind(struct ibx_eq **binding, struct ibx_fabric *fabric, struct fid *fid, uint64_t flags)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;

	if (!fid || fid->fclass != FI_CLASS_EQ || eq->fabric != fabric)
		return ibx_fail(FI_EINVAL, EQ, "expected an event queue of the same fabric");
	if (flags)
		return ibx_fail(FI_EBADFLAGS, EQ, "an event queue is bound with no flags");
	if (*binding)
		return ibx_fail(FI_EINVAL, EQ, "an event queue is already bound");
	eq->users++;
	*binding = eq;
	return 0;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	return ibx_wait_control(&((struct ibx_eq *)fid)->wait, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct ibx_eq *eq = (struct ibx_eq *)fid;
	int ret = ibx_check_unused(eq->users, "event queue");

	if (ret)
		return ret;
	/* With nothing bound, only the application's own events are left. */
	IBX_LIST_FOREACH(at, &eq->events)
		free(ibx_container(at, struct ibx_event, list));
	ibx_wait_close(&eq->wait);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = IBX_FID_OPS(eq_close, IBX_ENOSYS, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(eq_ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int ibx_eq_open(struct fid_fabric *fid, struct fi_eq_attr *attr, struct fid_eq **opened,
		void *context)
{
	struct ibx_fabric *fabric = (struct ibx_fabric *)fid;
	struct ibx_eq *eq;
	int ret;

	if (!attr)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return ibx_fail(FI_EBADFLAGS, EQ, "an event queue takes FI_WRITE and FI_AFFINITY");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	ret = ibx_wait_open(&eq->wait, attr->wait_obj, &fabric->lock);
	if (ret)
		goto free_eq;
	ret = ibx_wait_add(&eq->wait, &fabric->connections);
	if (ret)
		goto close_wait;
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &fid_ops }, &eq_ops };
	eq->fabric = fabric;
	ibx_list_init(&eq->events);
	fabric->users++;
	*opened = &eq->fid;
	return 0;

close_wait:
	ibx_wait_close(&eq->wait);
free_eq:
	free(eq);
	return ret;
}
