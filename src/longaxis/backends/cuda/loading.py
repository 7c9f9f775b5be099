"""Finding CuPy, a card and the CUDA libraries, or saying which of them is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from longaxis.errors import DeviceError

_OR_CPU = "or use device='cpu'. Move a fitted model with model.to('cpu')."
_INSTALL = (
    "Install the extra of longaxis that matches your driver, cuda12 or cuda13 "
    f"(pip install '.[cuda13]' in a clone), {_OR_CPU}"
)


def load_cupy() -> Any:
    """CuPy, once it is known to see a card. It imports without one."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"A CUDA device needs CuPy. {_INSTALL}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"CuPy finds no working NVIDIA driver and card ({error}). Check nvidia-smi and "
            f"CUDA_VISIBLE_DEVICES, {_OR_CPU}"
        ) from error
    return cupy


@contextmanager
def first_use_of(libraries: str) -> Iterator[None]:
    """CuPy loads each library when it is first needed, and has no one error for a missing one."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[:300]}"
        raise DeviceError(f"CuPy cannot use {libraries} ({cause}). {_INSTALL}") from error
