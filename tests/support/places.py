"""The array libraries and devices that tests run on.

LONGAXIS_PLACES, a comma-separated list, picks some of them. Those must then be present.
"""

import os
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from unittest import mock

import numpy as np

from longaxis.backends import host, libraries
from longaxis.backends.cpu import NUMPY

CHOSEN = os.environ.get("LONGAXIS_PLACES")
_ALL = "numpy,kernels,no-kernels,strict,torch,torch-generic,cupy,host-to-cuda,torch-cuda"
PLACES = (CHOSEN or _ALL).split(",")


@dataclass
class Place:
    name: str
    put: Callable
    """From a NumPy array to this place's own."""
    device: str | None = None
    """The `device` argument to pass."""


@cache
def has_gpu():
    if find_spec("cupy") is None:
        return False
    import cupy

    return cupy.cuda.is_available()


def _find(name):
    if name in ("numpy", "kernels", "no-kernels"):
        return Place(name, np.asarray)
    if name == "strict":
        import array_api_strict as xp

        return Place(name, lambda X: xp.asarray(X, device=xp.Device("device1")))
    if name in ("cupy", "host-to-cuda", "torch-cuda") and not has_gpu():
        return None
    if name == "cupy":
        import cupy

        return Place(name, cupy.asarray)
    if name == "host-to-cuda":
        return Place(name, np.asarray, "cuda")
    if find_spec("torch") is None:
        return None
    import torch

    if name == "torch-cuda" and not torch.cuda.is_available():
        return None
    device = "cuda" if name == "torch-cuda" else "cpu"
    return Place(name, lambda X: torch.tensor(np.ascontiguousarray(X), device=device))


def on_cpu(*, kernels):
    """A context in which the CPU uses its kernels at every size, or else NumPy alone."""
    return (
        mock.patch.object(host, "_TINY_PASS", 0)
        if kernels
        else mock.patch.object(host, "_FASTEST", NUMPY)
    )


@contextmanager
def opened(name):
    """The place, or None if this machine lacks it."""
    # The route of a CUDA tensor without CuPy: torch's own array API, and not a NumPy view.
    generic = mock.patch.object(libraries, "is_cpu", return_value=False)
    contexts = {
        "torch-generic": generic,
        "kernels": on_cpu(kernels=True),
        "no-kernels": on_cpu(kernels=False),
    }
    with contexts.get(name, nullcontext()):
        yield _find(name)
