# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What the tests of ibx_info share. Each script's first argument is the build tree.
# shellcheck source=contrib/lib/common.sh
source "$(dirname "$0")/../../../../contrib/lib/common.sh"

(($# == 1)) || die "usage: $0 BUILD_DIR"
tree=$(realpath "$1")
# shellcheck disable=SC2034 # The tests use it.
ibx_info=$tree/prov/ibx/util/ibx_info
export FI_PROVIDER_PATH=$tree/prov/ibx/.libs

fail() {
	cat "$work/out" "$work/err"
	die "${FUNCNAME[*]:1}: $*"
}

# run STATUS COMMAND...: keeps the output for the calls below.
run() {
	local status=0
	timeout 120 "${@:2}" >"$work/out" 2>"$work/err" || status=$?
	((status == $1)) || fail "status $status from ${*:2}"
}

# holds JQ_CONDITION [FILE]
holds() {
	jq -e "$1" "${2:-$work/out}" >/dev/null || fail "false: $1"
}

# says PATTERN: on either stream.
says() {
	grep -qE -e "$1" "$work/out" "$work/err" || fail "it does not say: $1"
}

# refuses PATTERN ARGUMENT...
refuses() {
	run 2 "$ibx_info" "${@:2}"
	says "$1"
}

# finds ID EFFECT CAUSE_PATTERN FIX_PATTERN: also checks that nothing else stops ibx.
finds() {
	holds "any(.findings[]; .id == \"$1\" and .effect == \"$2\" and
		(.cause | test(\"$3\")) and (.fix | test(\"$4\")))"
	holds "all(.findings[]; .id == \"$1\" or .effect != \"stops\")"
}

# mend ID [SED_SCRIPT]: runs the commands that the last report gave, with placeholders filled in.
mend() {
	eval "$(jq -r ".findings[] | select(.id == \"$1\").fix" "$work/out" | sed "${2:-}")"
}

fails_at() {
	holds "(.passed | not) and all(.steps[:-1][]; .passed) and
		(.steps[-1] | (.name | test(\"^($1)$\")) and (.passed | not) and (.error | test(\"$2\")))"
}

passes_every_step() {
	holds '.passed and all(.steps[]; .passed) and
		[.steps[] | select(.microseconds > 0 and .rounds >= 5) | "\(.name) \(.bytes)"] ==
		["message 8", "write 8", "read 8", "atomic 8", "message 65536", "write 65536",
		"read 65536"]'
}

# start_listener ADDRESS COMMAND...: sets port.
start_listener() {
	local tries
	: >"$work/listener.err"
	"${@:2}" --json --listen "$1" --port 0 >"$work/listener.out" 2>"$work/listener.err" &
	listener=$!
	for ((tries = 0; tries < 1200; tries++)); do
		port=$(sed -n "s/.*ibx_info --check $1 --port //p" "$work/listener.err")
		[[ -z $port ]] || return 0
		kill -0 "$listener" || break
		sleep 0.05
	done
	die "the listener did not start: $(cat "$work"/listener.*)"
}

# end_listener STATUS
end_listener() {
	local status=0
	wait "$listener" || status=$?
	listener=
	((status == $1)) || die "the listener's status is $status: $(cat "$work"/listener.*)"
}

# Call it in a subshell.
run_test() {
	work=$(mktemp -d) listener=
	trap '[[ -z $listener ]] || kill -KILL "$listener"; rm -rf "$work"' EXIT
	"$1"
	echo "ok ${1#test_}"
}

# run_tests JOBS: runs each function whose name starts with test_, so many at a time.
run_tests() {
	local name started=() status=0
	for name in $(compgen -A function test_); do
		run_test "$name" &
		started+=($!)
		((${#started[@]} == $1)) || continue
		wait "${started[0]}" || status=1
		started=("${started[@]:1}")
	done
	for name in "${started[@]}"; do wait "$name" || status=1; done
	return "$status"
}
