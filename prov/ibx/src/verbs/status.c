// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/status.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "log.h"

int ibx_log_errno(const char *call)
{
	int code = errno > 0 ? errno : FI_EOTHER;
	struct rlimit limit;

	/* A driver does not say which memory it lacked. For a post it is room in the queue. */
	if (code == ENOMEM && !strstr(call, "_post_") && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		ibx_warn(CORE, "%s: %s; the locked-memory limit (ulimit -l) is %zu KiB", call,
			 fi_strerror(code), (size_t)limit.rlim_cur / 1024);
	else
		ibx_warn(CORE, "%s: %s", call, fi_strerror(code));
	/* To an application EAGAIN means "try again", which would repeat the failure for ever. */
	return code == EAGAIN ? -FI_ENOMEM : -code;
}

int ibx_result(const char *call, int result)
{
	if (!result)
		return 0;
	/* siw returns negative codes where the manual says errno. */
	errno = abs(result);
	return ibx_errno(call);
}

int ibx_status_code(enum ibv_wc_status status, bool receive)
{
	switch (status) {
	case IBV_WC_WR_FLUSH_ERR:
		return FI_ECANCELED;
	case IBV_WC_LOC_LEN_ERR:
		return receive ? FI_ETRUNC : FI_EMSGSIZE;
	case IBV_WC_REM_INV_REQ_ERR:
		/* rxe gives a short receive the status that is meant for its sender. */
		return receive ? FI_ETRUNC : FI_EREMOTEIO;
	case IBV_WC_LOC_QP_OP_ERR:
		/* rxe in Linux 6.12 calls a receive malformed if the message does not fit in it. */
		return receive ? FI_ETRUNC : FI_EIO;
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_REM_ACCESS_ERR:
		return FI_EACCES;
	case IBV_WC_REM_OP_ERR:
	case IBV_WC_REM_ABORT_ERR:
		return FI_EREMOTEIO;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RESP_TIMEOUT_ERR:
		return FI_ETIMEDOUT;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return FI_ENORX;
	default:
		return FI_EIO;
	}
}
