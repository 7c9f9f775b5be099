"""The systems that kernels are built for."""

from __future__ import annotations

import platform
import sys
from typing import NamedTuple

from longaxis.backends.compiled.targets import AVX2, AVX512, NEON, Target


class Platform(NamedTuple):
    name: str
    wheel_tag: str
    triple: str
    """For LLVM."""
    zig_target: str
    targets: tuple[Target, ...]


_X86, _ARM = (AVX512, AVX2), (NEON,)
# The library needs no C runtime, so any version of each system will do.
PLATFORMS = {
    each.name: each
    for each in (
        Platform(
            "linux-x86_64",
            "manylinux_2_17_x86_64",
            "x86_64-unknown-linux-gnu",
            "x86_64-linux-none",
            _X86,
        ),
        Platform(
            "linux-arm64",
            "manylinux_2_17_aarch64",
            "aarch64-unknown-linux-gnu",
            "aarch64-linux-none",
            _ARM,
        ),
        Platform(
            "macos-arm64", "macosx_11_0_arm64", "arm64-apple-macosx11.0", "aarch64-macos.11.0", _ARM
        ),
        Platform(
            "windows-x86_64", "win_amd64", "x86_64-w64-windows-gnu", "x86_64-windows-gnu", _X86
        ),
    )
}


def native() -> Platform | None:
    """That of this Python, if kernels can be built here. Numba has no build for musl or 32 bits."""
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "aarch64": "arm64"}.get(machine, machine)
    if sys.maxsize < 2**32 or (system == "linux" and platform.libc_ver()[0] != "glibc"):
        return None
    return PLATFORMS.get(f"{system}-{machine}")
