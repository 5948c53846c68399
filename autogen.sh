#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause
# Generates ./configure. Needs autoconf, automake, libtool and pkg-config.
set -e
cd "$(dirname "$0")"
mkdir -p config
exec autoreconf --install
