"""Which backend serves on the CPU."""

from __future__ import annotations

import math

from longaxis.backends.compiled.library import CHOSEN
from longaxis.backends.cpu import NUMPY, NumpyBackend
from longaxis.backends.fused import CompiledBackend

_FASTEST = NUMPY if CHOSEN is None else CompiledBackend()
_TINY_PASS = 3e5
"""Multiplications under which a pass in NumPy ends before a kernel's arrays could be prepared."""


def host_backend(multiplications: float = math.inf) -> NumpyBackend:
    return NUMPY if multiplications < _TINY_PASS else _FASTEST
