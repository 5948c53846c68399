# SPDX-License-Identifier: BSD-2-Clause
from __future__ import annotations

from pathlib import Path

from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack.package import (
    EnvironmentModifications,
    depends_on,
    license,
    requires,
    version,
)


class Ibx(AutotoolsPackage):
    """A libfabric provider for InfiniBand, RoCE and iWARP, directly on verbs."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[7].as_uri()

    license("BSD-2-Clause")

    version("main", branch="main")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("autoconf", type="build")
    depends_on("automake", type="build")
    depends_on("libtool", type="build")
    depends_on("m4", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("jansson@2.11:")
    depends_on("libfabric@1.17:")
    depends_on("rdma-core")

    def configure_args(self) -> list[str]:
        return ["--disable-tests"]

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.prepend_path("FI_PROVIDER_PATH", self.prefix.lib.libfabric)
