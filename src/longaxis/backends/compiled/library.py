"""Loading the shared library, choosing its kernels for this processor, and calling them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from longaxis.backends.compiled import targets
from longaxis.backends.compiled.records import PYTHON_API
from longaxis.backends.compiled.targets import TARGETS, Target
from longaxis.errors import DeviceError

VARIABLE = "LONGAXIS_KERNELS"

# Called with the GIL, which a kernel releases once it has read and checked its arguments.
_KERNEL = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)
_API = (ctypes.c_void_p * len(PYTHON_API))(
    *(ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)) for name in PYTHON_API)
)
# A platform that kernels are not built for has no library.
_LIBRARY = ctypes.CDLL(str(targets.LIBRARY)) if targets.LIBRARY.exists() else None


def text(symbol: str) -> str:
    """The result of one of the library's functions that describe it or the processor."""
    return (
        "" if _LIBRARY is None else ctypes.CFUNCTYPE(ctypes.c_char_p)((symbol, _LIBRARY))().decode()
    )


def _features() -> frozenset[str]:
    """What both the processor and the operating system support."""
    names = text("feature_names").split()
    present = _LIBRARY.feature_bits() if _LIBRARY else 0
    return frozenset(name for bit, name in enumerate(names) if present >> bit & 1)


def choose(wanted: str | None, features: frozenset[str]) -> Target | None:
    """The best target for these features, or the one that is wanted. None stands for NumPy."""
    usable = {name: target for name, target in TARGETS.items() if target.features <= features}
    if not wanted:
        return next(iter(usable.values()), None)
    if wanted == "none" or wanted in usable:
        return usable.get(wanted)
    if wanted not in TARGETS:
        cause = "names no kernels"
    elif _LIBRARY is None:
        cause = "cannot be used, since longaxis was installed without kernels"
    else:
        lacking = ", ".join(sorted(TARGETS[wanted].features - features))
        cause = f"needs {lacking}, which this processor lacks"
    raise DeviceError(
        f"{VARIABLE}={wanted} {cause}. Unset it, or choose from: {', '.join([*usable, 'none'])}."
    )


FEATURES = _features()
CHOSEN = choose(os.environ.get(VARIABLE), FEATURES)
TARGET = CHOSEN or targets.AVX2
"""The sizes that callers prepare their arrays for. Without kernels, nothing is called."""
HAS_VNNI = TARGET.vnni in FEATURES


def run(name: str, variant: tuple[Any, ...], *arguments: Any) -> int:
    """Call a kernel. `variant` holds what it is built for several times: dtypes and whole numbers.

    An argument of the wrong type or layout raises TypeError. Sizes are the caller's to get right.
    """
    return _kernel(name, variant)(_API, arguments)


@cache
def _kernel(name: str, variant: tuple[Any, ...]) -> Callable[..., int]:
    parts = (part.str[1:] if hasattr(part, "str") else str(part) for part in variant)
    symbol = "_".join([TARGET.name, name, *parts])
    if _LIBRARY is None or CHOSEN is None or not hasattr(_LIBRARY, symbol):
        raise TypeError(f"There is no kernel {symbol}.")
    return _KERNEL((symbol, _LIBRARY))
