/* SPDX-License-Identifier: BSD-2-Clause */
/* Watches ibv_post_send on every device that the process has open, whoever calls it. */
#ifndef FT_SPY_H
#define FT_SPY_H

struct ft_sighting {
	long posts;
	/* The name of the file whose code made the last of them, or "-". */
	const char *poster;
};

void ft_spy_start(void);
struct ft_sighting ft_spy_stop(void);

#endif
