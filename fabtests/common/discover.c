// SPDX-License-Identifier: BSD-2-Clause
#include "common/discover.h"

#include <rdma/fi_errno.h>
#include <string.h>

#include "common/report.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* libfabric 1.17's own verbs provider leaks an address when the library starts. */
static __attribute__((constructor)) void start_libfabric_unwatched(void)
{
	struct fi_param *parameters;
	int count;

	__lsan_disable();
	FT_TRY(fi_getparams(&parameters, &count));
	__lsan_enable();
	fi_freeparams(parameters);
}
#endif

#define API_VERSION FI_VERSION(1, 17)

struct fi_info *ft_hints(const char *provider, enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		ft_fail("cannot allocate hints");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->ep_attr->type = type;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(provider);
	return hints;
}

/* A layered provider such as "ibx;ofi_rxm" also answers to "ibx", so the name is compared again. */
struct fi_info *ft_find(const struct fi_info *hints, const char *node, const char *service,
			uint64_t flags)
{
	const char *provider = hints->fabric_attr->prov_name;
	struct fi_info *list = NULL, *found = NULL;
	int ret = fi_getinfo(API_VERSION, node, service, flags, hints, &list);

	if (ret != -FI_ENODATA)
		ft_check_result(ret, "fi_getinfo");
	for (struct fi_info *entry = list; entry && !found; entry = entry->next)
		if (!strcasecmp(entry->fabric_attr->prov_name, provider))
			found = fi_dupinfo(entry);
	fi_freeinfo(list);
	if (!found)
		ft_fail("%s offers no such endpoint for %s; FI_LOG_LEVEL=warn shows why", provider,
			node ? node : "any address");
	return found;
}
