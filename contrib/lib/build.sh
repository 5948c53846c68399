# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# Out-of-tree builds, each in a folder of build/.
: "${root:?source common.sh first}"

# configure_tree NAME [CONFIGURE_OPTION]...: configures again only when the options change.
configure_tree() {
	local name=$1 tree=$root/build/$1 options=("${@:2}" ${CI:+--enable-werror})
	[[ -x $root/configure ]] || quietly autogen "$root/autogen.sh"
	mkdir -p "$tree"
	if [[ ! -f $tree/.options || $(<"$tree/.options") != "${options[*]}" ]]; then
		quietly "configure-$name" env -C "$tree" "$root/configure" "${options[@]}"
		echo "${options[*]}" >"$tree/.options"
	fi
}

# make_tree NAME [TARGET]...
make_tree() {
	quietly "make-$1" make -C "$root/build/$1" -j"$(nproc)" "${@:2}"
}

# Builds without the tests, and installs into build/release/prefix.
build_release() {
	configure_tree release --disable-tests --prefix="$root/build/release/prefix"
	make_tree release install
	export FI_PROVIDER_PATH=$root/build/release/prefix/lib/libfabric
}

# Makes the release tarball in build/dist, and prints its path.
make_tarball() {
	configure_tree dist --disable-tests
	rm -f "$root"/build/dist/ibx-*.tar.xz
	make_tree dist dist
	echo "$root"/build/dist/ibx-*.tar.xz
}
