"""The processors that kernels are built for. The build and the package both read this file."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

LIBRARY = Path(__file__).with_name("kernels.bin")
"""The shared library. It has one name on every system, since it is loaded by its path."""


class Target(NamedTuple):
    name: str
    features: frozenset[str]
    """What the processor must have, in LLVM's names."""
    vnni: str | None
    """The further feature that multiplies and adds small integers in one instruction."""
    vector_bytes: int
    tile_height: int
    tile_strips: int
    """A register tile is `tile_height` rows of this many vectors."""
    bisected: int
    """Eigenvalues that are bisected at once: as many as the registers hold."""

    @property
    def is_x86(self) -> bool:
        return "avx2" in self.features


_AVX2 = frozenset({"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

# A tile fills 16 of the 32 registers of AVX-512 and of NEON, and 12 of the 16 of AVX2.
AVX512 = Target("avx512", _AVX512, "avx512vnni", 64, 8, 2, 32)
AVX2 = Target("avx2", _AVX2, "avxvnni", 32, 4, 3, 8)
# Its registers hold 16 bytes, so LLVM gives each vector two of them.
NEON = Target("neon", frozenset({"neon"}), None, 32, 4, 2, 8)

TARGETS = {target.name: target for target in (AVX512, AVX2, NEON)}
"""The best first."""
