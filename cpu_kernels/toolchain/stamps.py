"""Digests of the sources that a build depends on, which tell what is out of date."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterable
from pathlib import Path

from cpu_kernels import ROOT
from cpu_kernels.toolchain.platforms import Platform

UNITS = {
    "dense": ("gram", "thin"),
    "sparse": ("sparse_thin", "sparse_gram"),
    "factorisations": ("cholesky", "eigen", "qr", "tridiagonal"),
    "rows": ("filling", "jacobi"),
}
"""The modules of `kernels` that are compiled together, since they share subroutines."""
_KERNELS = ROOT / "cpu_kernels"
_SHARED = [
    *sorted(_KERNELS.glob("toolchain/*.py")),
    *(ROOT / "src/longaxis/backends/compiled" / name for name in ("records.py", "targets.py")),
]


def unit_stamps() -> dict[str, str]:
    return {unit: _digest([*_SHARED, *sorted(_with_imports(UNITS[unit]))]) for unit in UNITS}


def library_stamp(platform: Platform, checked: bool) -> str:
    return f"{platform.name} {'checked' if checked else 'fast'} {'-'.join(unit_stamps().values())}"


def is_current(library: Path, platform: Platform, checked: bool = False) -> bool:
    """The stamp is part of the library, so the two cannot be parted."""
    return library.exists() and library_stamp(platform, checked).encode() in library.read_bytes()


def _with_imports(modules: Iterable[str]) -> set[Path]:
    found: set[Path] = set()
    waiting = list(modules)
    while waiting:
        path = _KERNELS / f"{waiting.pop()}.py"
        if path in found:
            continue
        found.add(path)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module:
                package, _, module = node.module.partition(".")
                if package == "cpu_kernels":
                    waiting += [module] if module else [alias.name for alias in node.names]
    return found


def _digest(paths: Iterable[Path]) -> str:
    # As text, so that Git's choice of line endings does not count.
    sources = "\0".join(path.read_text(encoding="utf-8") for path in paths)
    return hashlib.sha256(sources.encode()).hexdigest()[:16]
