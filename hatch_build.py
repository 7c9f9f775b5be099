"""Builds the kernels into the wheel, or into src/ for an editable install.

LONGAXIS_PLATFORM names another system to build the wheel for, such as macos-arm64.
"""

import os
import sys
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent))

from cpu_kernels import ROOT
from cpu_kernels.toolchain.library import FOLDER, build
from cpu_kernels.toolchain.platforms import PLATFORMS, native
from cpu_kernels.toolchain.stamps import is_current
from longaxis.backends.compiled.targets import LIBRARY


def platform_and_library():
    name = os.environ.get("LONGAXIS_PLATFORM")
    if name and name not in PLATFORMS:
        raise ValueError(f"LONGAXIS_PLATFORM is {name}, and must be one of {', '.join(PLATFORMS)}.")
    platform = PLATFORMS[name] if name else native()
    return platform, LIBRARY if platform == native() else FOLDER / name / LIBRARY.name


class KernelsHook(BuildHookInterface):
    def dependencies(self):
        """The compiler is a large download, so it is asked for only when there is work for it."""
        platform, library = platform_and_library()
        if platform is None or is_current(library, platform):
            return []
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
        return project["dependency-groups"]["kernels"]

    def initialize(self, version, build_data):
        platform, library = platform_and_library()
        if platform is None:
            return
        build(library, platform)
        if version != "editable":
            # The library calls Python only through its stable ABI, so any version can load it.
            build_data.update(pure_python=False, tag=f"py3-none-{platform.wheel_tag}")
            build_data["force_include"][str(library)] = LIBRARY.relative_to(ROOT / "src").as_posix()
