# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What every script here starts with. All that they generate or download goes under build/.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "${0##*/}: $*" >&2
	exit 2
}

# A script's opening comment is its manual.
show_manual() {
	sed -n '3,/^[^#]/{/^# shellcheck/d; s/^# \?//p}' "$0"
}

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
	local log=$root/build/logs/$1.log
	mkdir -p "${log%/*}"
	"${@:2}" >"$log" 2>&1 && return
	tail -n 40 "$log" >&2
	die "this failed: ${*:2} (all of its output is in $log)"
}
