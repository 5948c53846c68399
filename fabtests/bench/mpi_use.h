/* SPDX-License-Identifier: BSD-2-Clause */
/* How Open MPI and MPICH use an RDM endpoint, for the benchmarks that count without them. */
#ifndef FT_MPI_USE_H
#define FT_MPI_USE_H

#include <rdma/fabric.h>

/* What an MPI asks for, and how it forms the tag of a plain message and of its receive. */
struct ft_mpi {
	enum fi_av_type av_type;
	uint64_t caps, tx_flags, communicator, ignore;
	int mr_mode;
	size_t cq_size;
};

extern const struct ft_mpi ft_open_mpi, ft_mpich;

void ft_ask_as_mpi(struct fi_info *hints, const struct ft_mpi *mpi);

#endif
