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

# The commit that fixed version 1 of the formats: names, keys and the wire protocol.
released_commit=7395fdf

# Builds that commit's plug-in and programs in build/released, once.
build_released() {
	local tree=$root/build/released
	[[ ! -f $tree/.built-$released_commit ]] || return 0
	git -C "$root" cat-file -e "$released_commit" ||
		die "this clone lacks commit $released_commit: run git fetch --unshallow"
	echo "Building in build/released"
	rm -rf "$tree"
	mkdir -p "$tree"
	git -C "$root" archive "$released_commit" | tar -x -C "$tree"
	quietly autogen-released "$tree/autogen.sh"
	quietly configure-released env -C "$tree" ./configure --disable-tests CFLAGS=-O1
	make_tree released prov/ibx/libibx-fi.la fabtests/{messages,rma,atomics} \
		examples/{rma,extensions}
	: >"$tree/.built-$released_commit"
}

# Makes the release tarball in build/dist, and prints its path.
make_tarball() {
	configure_tree dist --disable-tests
	rm -f "$root"/build/dist/ibx-*.tar.xz
	make_tree dist dist
	echo "$root"/build/dist/ibx-*.tar.xz
}
