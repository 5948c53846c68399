# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Finds the kernel's RDMA devices.

has_kernel_device() {
	compgen -G '/sys/class/infiniband/*' >/dev/null
}

# The first address that ibx offers on a kernel device. Fails if there is none.
kernel_device_address() {
	fi_info -p ibx -v 2>/dev/null |
		sed -nE 's,^ *src_addr: fi_sockaddr_in6?://\[?([^]]*)\]?:[0-9]+$,\1,p' | sed -n 1p | grep .
}
