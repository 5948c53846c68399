/* SPDX-License-Identifier: BSD-2-Clause */
/* A TCP connection between the two sides, on which a subject can sleep until its turn. */
#ifndef FT_CONTROL_H
#define FT_CONTROL_H

#include <stdbool.h>
#include <stddef.h>

void ft_control_open(bool server, const char *server_address, const char *port);
void ft_control_say(const void *bytes, size_t size);
void ft_control_hear(void *bytes, size_t size);

/* Gives the other side these bytes, and replaces them with its own. */
void ft_control_swap(void *bytes, size_t size);

/* Returns when both sides have called it, and keeps calling `meanwhile` until then. */
void ft_control_meet(void (*meanwhile)(void));

#endif
