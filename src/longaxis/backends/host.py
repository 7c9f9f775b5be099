"""Which backend serves on the CPU."""

from __future__ import annotations

from functools import cache

from longaxis.backends.cpu import NUMPY, NumpyBackend

WORTH_COMPILING = 1e6
"""Multiplications under which NumPy is as quick, and spares the process from loading Numba."""


def host_backend(multiplications: float) -> NumpyBackend:
    return NUMPY if multiplications < WORTH_COMPILING else _fastest()


@cache
def _fastest() -> NumpyBackend:
    try:
        from longaxis.backends.compiled.simd import KERNELS_PAY
        from longaxis.backends.fused import CompiledBackend
    except (ImportError, OSError):
        # Numba has no wheel for some machines, and lags behind new releases of NumPy.
        return NUMPY
    return CompiledBackend() if KERNELS_PAY else NUMPY
