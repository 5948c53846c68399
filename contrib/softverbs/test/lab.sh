# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Shared by the scripts here that run other people's programs: a network namespace of their own, and
# a server and a client in it. Source it first, with the script's arguments.

name=${0##*/}
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "$name: $*" >&2
	exit 2
}

[[ $# -ge 1 ]] || die "usage: $0 BUILD_DIR"
softverbs=$(realpath -m "$1")/contrib/softverbs/softverbs
[[ -x $softverbs ]] || die "$softverbs is missing: run make in $1"

if [[ -z ${SOFTVERBS_TEST_NAMESPACE:-} ]]; then
	# Root would lose its freedom from the locked-memory limit in a user namespace.
	namespaces=(--net --mount)
	((EUID == 0)) || namespaces+=(--map-root-user)
	unshare "${namespaces[@]}" true ||
		die "cannot make a network namespace: this system forbids user namespaces"
	SOFTVERBS_TEST_NAMESPACE=1 exec unshare "${namespaces[@]}" "$0" "$@"
fi

# need PROGRAM DEBIAN_PACKAGE
need() {
	command -v "$1" >/dev/null || die "$1 is missing: install $2"
}

# Upstream's verbs provider ignores loopback. Both ends of the cable stay in this namespace.
address=192.0.2.1
need ip iproute2
ip link set lo up
ip link add lab0 type veth peer name lab1
ip address add "$address/24" dev lab0
ip link set lab0 up
ip link set lab1 up

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
port=20000
options=()

# On TCP, or through softverbs' rdma_cm.
is_listening() {
	ss -Hlntx | grep LISTEN | grep -E "(:$port |@softverbs.*/$port/)" >/dev/null
}

# pair SERVER_COMMAND CLIENT_COMMAND
# Each is split into words, with PORT replaced. Output goes to $logs/server and $logs/client.
pair() {
	local server client pid tries status=0
	port=$((port + 1))
	read -ra server <<<"${1//PORT/$port}"
	read -ra client <<<"${2//PORT/$port}"
	timeout -k 2 30 "$softverbs" "${options[@]}" -- "${server[@]}" >"$logs/server" 2>&1 &
	pid=$!
	for ((tries = 0; tries < 1000; tries++)); do
		if is_listening || ! kill -0 "$pid" 2>/dev/null; then break; fi
		sleep 0.01
	done
	timeout -k 2 30 "$softverbs" "${options[@]}" -- "${client[@]}" >"$logs/client" 2>&1 || status=$?
	if ((status)); then kill "$pid" 2>/dev/null || true; fi
	wait "$pid" || status=$?
	if ((status)); then tail -n 20 "$logs/server" "$logs/client" >&2; fi
	return "$status"
}

failures=0

# check TITLE COMMAND...
check() {
	local result=ok
	"${@:2}" || result=FAILED
	[[ $result == ok ]] || failures=$((failures + 1))
	printf '%-6s %s\n' "$result" "${options[*]}${options[*]:+ }$1"
}

# For the programs whose client differs from the server only by the address at the end.
both() {
	check "$1" pair "$1 -p PORT" "$1 -p PORT $address"
}

conclude() {
	((failures == 0)) || die "$failures programs failed"
}
