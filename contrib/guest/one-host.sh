# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Runs in a guest that is alone: its network is a cable between two of its own interfaces.
: "${driver:?}" "${devices:?}"

# The drivers work in the first network namespace only, so routing rules keep traffic on the cable.
add_second_device() {
	local interface
	export LAB_PEER_ADDR=192.0.2.2
	for interface in /proc/sys/net/ipv4/conf/{all,lab0,lab1}; do
		echo 1 >"$interface/accept_local"
		echo 1 >"$interface/arp_ignore"
	done
	ip -batch - <<-END
		address add $LAB_PEER_ADDR/24 dev lab1
		rule add pref 100 lookup local
		rule del pref 0
		rule add pref 10 iif lab0 lookup local
		rule add pref 10 iif lab1 lookup local
		rule add pref 20 from $LAB_ADDR to $LAB_PEER_ADDR lookup 10
		rule add pref 20 from $LAB_PEER_ADDR to $LAB_ADDR lookup 11
		route add $LAB_PEER_ADDR dev lab0 table 10
		route add $LAB_ADDR dev lab1 table 11
	END
	rdma link add "${driver}1" type "$driver" netdev lab1
}

echo lab >/proc/sys/kernel/hostname
replace /etc/hosts <<<'127.0.0.1 localhost lab'
ip -batch - <<END
link set lo up
link add lab0 mtu 9000 type veth peer name lab1 mtu 9000
address add $LAB_ADDR/24 dev lab0
link set lab0 up
link set lab1 up
END
rdma link add "${driver}0" type "$driver" netdev lab0
if [[ $devices != 1 ]]; then add_second_device; fi
