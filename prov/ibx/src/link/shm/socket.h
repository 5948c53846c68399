/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sockets over which links are made. Their names are abstract, so they leave no file, and have
 * the scope of an IP address: the network namespace. No call blocks. Each that fails returns a
 * negative errno, and logs nothing.
 */
#pragma once

#include <sys/types.h>

#include "link/shm/layout.h"

/* The arena and the lifeline. */
enum { IBX_GREETING_FDS = 2 };

/*
 * These return a descriptor. The second also tries a listener at the wildcard. The last two give
 * -EPERM for another user's process, and -EMFILE rather than take the application's last quarter of
 * its descriptors.
 */
int ibx_socket_listen(const union ibx_address *address);
int ibx_socket_connect(const union ibx_address *address, pid_t *pid);
int ibx_socket_accept(int listener, pid_t *pid);

/* `fds` may be NULL. */
int ibx_socket_send(int socket, const struct ibx_greeting *greeting, const int *fds);

/* The caller closes the descriptors. Any that did not come is -1. */
int ibx_socket_receive(int socket, struct ibx_greeting *greeting, int *fds);

bool ibx_socket_has_hung_up(int socket);
