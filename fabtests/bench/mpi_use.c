// SPDX-License-Identifier: BSD-2-Clause
#include "bench/mpi_use.h"

const struct ft_mpi ft_open_mpi = {
	.av_type = FI_AV_MAP,
	.caps = FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM,
	.tx_flags = FI_COMPLETION,
	.communicator = 3ULL << 34,
	.ignore = 1ULL << 32,
	.mr_mode = FI_MR_ALLOCATED,
	.cq_size = 100,
};

const struct ft_mpi ft_mpich = {
	.av_type = FI_AV_TABLE,
	.caps = FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC,
	.tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
	.communicator = 0xf8ULL << 32,
	.ignore = 3ULL << 54,
	.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT,
};

void ft_ask_as_mpi(struct fi_info *hints, const struct ft_mpi *mpi)
{
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | mpi->caps;
	hints->tx_attr->op_flags = mpi->tx_flags;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->av_type = mpi->av_type;
	hints->domain_attr->mr_mode = mpi->mr_mode;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	/* Open MPI leaves the choice to the provider. */
	if (mpi == &ft_open_mpi)
		hints->domain_attr->data_progress = FI_PROGRESS_UNSPEC;
}
