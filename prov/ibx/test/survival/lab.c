// SPDX-License-Identifier: BSD-2-Clause
#include "lab.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *far_address(void)
{
	const char *address = getenv("LAB_PEER_ADDR");

	check_that(address, "these tests change the network: run them with contrib/lab");
	return address;
}

void in_lab(const char *format, ...)
{
	char command[1024];
	va_list arguments;

	far_address();
	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	/* NOLINTNEXTLINE(cert-env33-c): the test's own words. */
	check_that(!system(command), "this failed: %s", command);
}

void impair_cable(const char *how)
{
	in_lab("for end in lab0 lab1; do tc qdisc replace dev $end root netem %s; done", how);
}

/*
 * An interface loses its routes when it goes down, and rxe's connection manager dies for good if it
 * sends without one. Only a new device has a new manager.
 */
void mend_cable(void)
{
	in_lab("ip link show lab1 up | grep -q . || { rdma link delete rxe1 && ip link set lab1 up &&"
	       "ip route replace $LAB_ADDR dev lab1 table 11 &&"
	       "rdma link add rxe1 type rxe netdev lab1; }");
	in_lab("{ tc qdisc del dev lab0 root; tc qdisc del dev lab1 root; true; } 2>/dev/null &&"
	       "until [ $(rdma link | grep -c 'rxe[01]/.*ACTIVE') = 2 ]; do sleep 0.1; done");
}

void connect_across(struct options options)
{
	mend_cable();
	close_pair();
	open_side(&near, options);
	options.address = far_address();
	open_side(&far, options);
	join(&near, &far);
}

void open_group_across(int count)
{
	mend_cable();
	open_strangers(count);
	close_endpoint(bob);
	open_side(bob, (struct options){ GROUP_CAPS, far_address() });
	open_endpoint(bob, NULL);
	alice->other = bob;
	bob->other = alice;
	introduce_all();
}
