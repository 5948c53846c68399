// SPDX-License-Identifier: BSD-2-Clause
#include "bench/speed/control.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "common/report.h"

enum { PATIENCE_MS = 60000, RETRY_MS = 10 };

static const int on = 1;
static int control;

static int open_socket(const struct addrinfo *server)
{
	int opened = socket(server->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (opened < 0 || setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		ft_fail("cannot make a socket: %m");
	return opened;
}

static void await_client(const struct addrinfo *server)
{
	int listener = open_socket(server);

	if (bind(listener, server->ai_addr, server->ai_addrlen) || listen(listener, 1))
		ft_fail("cannot listen: %m");
	if (poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, PATIENCE_MS) != 1 ||
	    (control = accept(listener, NULL, NULL)) < 0)
		ft_fail("the client did not come");
	close(listener);
}

static void call_server(const struct addrinfo *server)
{
	for (int waited = 0;; waited += RETRY_MS) {
		control = open_socket(server);
		if (!connect(control, server->ai_addr, server->ai_addrlen))
			return;
		if (waited > PATIENCE_MS)
			ft_fail("cannot reach the server: %m");
		close(control);
		poll(NULL, 0, RETRY_MS);
	}
}

void ft_control_open(bool server, const char *server_address, const char *port)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int error = getaddrinfo(server_address, port, &hints, &found);

	if (error)
		ft_fail("%s port %s: %s", server_address, port, gai_strerror(error));
	if (server)
		await_client(found);
	else
		call_server(found);
	freeaddrinfo(found);
}

void ft_control_say(const void *bytes, size_t size)
{
	if (send(control, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
		ft_fail("the other side is gone");
}

void ft_control_hear(void *bytes, size_t size)
{
	if (recv(control, bytes, size, MSG_WAITALL) != (ssize_t)size)
		ft_fail("the other side is gone");
}

void ft_control_swap(void *bytes, size_t size)
{
	ft_control_say(bytes, size);
	ft_control_hear(bytes, size);
}

void ft_control_meet(void (*meanwhile)(void))
{
	char token = 0;

	ft_control_say(&token, 1);
	while (!poll(&(struct pollfd){ control, POLLIN, 0 }, 1, 0))
		meanwhile();
	ft_control_hear(&token, 1);
}
