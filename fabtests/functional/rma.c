// SPDX-License-Identifier: BSD-2-Clause
#include "common/transfer.h"

int main(int argc, char **argv)
{
	struct ft_link link = { 0 };

	ft_parse_options(&link.options, argc, argv,
			 "Writes and reads the peer's memory by all nine RMA calls.");
	ft_open(&link, FI_RMA);
	ft_transfer_all(&link, FI_WRITE | FI_READ);
	ft_close(&link);
	return 0;
}
