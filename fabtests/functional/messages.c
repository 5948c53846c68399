// SPDX-License-Identifier: BSD-2-Clause
#include "common/transfer.h"

int main(int argc, char **argv)
{
	struct ft_link link = { 0 };
	uint64_t tagged;

	ft_parse_options(&link.options, argc, argv,
			 "Sends messages both ways by every call, on rdm also tagged ones.");
	tagged = link.options.type == FI_EP_RDM ? FI_TAGGED : 0;
	ft_open(&link, tagged);
	ft_transfer_all(&link, FI_MSG | tagged);
	ft_close(&link);
	return 0;
}
