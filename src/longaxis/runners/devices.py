"""From the user's `device` argument, and the place of the data, to a runner and its backend."""

from __future__ import annotations

import re
from importlib import import_module
from types import ModuleType
from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.base import Backend
from longaxis.backends.cuda import CudaBackend, load_cupy
from longaxis.backends.host import host_backend
from longaxis.backends.libraries import HOST, Origin, cuda_index, has_cupy, is_cpu
from longaxis.errors import DeviceError
from longaxis.runners.cuda import CudaRunner
from longaxis.runners.runner import Resources, Runner
from longaxis.runners.threads import ThreadRunner

_NAME = re.compile(r"cpu|auto|cuda(:\d+)?")
# device="auto" sends host data to a card only if a CPU would spend longer on each entry than
# sending it takes, and longer on the whole job than CUDA takes to start.
_PAYS_FLOPS_PER_ENTRY = 256
_PAYS_FLOPS = 2e11


def device_name(device: object) -> str | None:
    """A device as text that any process can read, or None for one of another array library."""
    # Array libraries share no class for their devices, so the name of the class must tell a device
    # from a dtype or an array that was passed by mistake.
    is_name = isinstance(device, str)
    if not (_NAME.fullmatch(str(device)) if is_name else "device" in type(device).__name__.lower()):
        raise ValueError(
            f"device must be None, 'cpu', 'cuda', 'cuda:N', 'auto' or an array library's device "
            f"object, not {device!r:.80}."
            + " For the type of the results, use dtype."
            * ("float" in f"{device!r:.30}")
        )
    if is_name:
        return str(device)
    if is_cpu(device):
        return "cpu"
    card = cuda_index(device)
    return None if card is None else f"cuda:{card}"


def choose_runner(resources: Resources, array: object, vectors: float, entries: float) -> Runner:
    """The runner for multiplying a table of this many entries by this many vectors.

    `array` is the data, or any array that lies where it does.
    """
    backend = _choose_backend(resources.device, array, vectors, entries)
    if isinstance(backend, CudaBackend):
        return CudaRunner(backend, resources)
    return (ThreadRunner if backend.on_host else Runner)(backend, resources)


def _choose_backend(device: object, array: Any, flops_per_entry: float, entries: float) -> Backend:
    on_host = isinstance(array, np.ndarray)
    name = None if device is None else device_name(device)
    if name == "auto" and on_host:
        name = "cuda" if _transfer_pays(flops_per_entry, entries) else "cpu"
    if name == "cpu" or (device is None and on_host):
        if not on_host and compat.is_cupy_array(array):
            # Worker threads copy on streams of their own, which do not wait for the caller's.
            with array.device:
                load_cupy().cuda.get_current_stream().synchronize()
        return host_backend(entries * flops_per_entry)
    if device is None or name == "auto":
        if compat.is_cupy_array(array):
            return CudaBackend(array.device.id)
        return _array_api_backend(compat.array_namespace(array), compat.device(array))
    if name is None:
        return _array_api_backend(_library_of(device), device)
    card = int(name[5:]) if ":" in name else None
    if card is None and not on_host:
        card = cuda_index(compat.device(array))
    if compat.is_torch_array(array) and array.is_cuda:
        # If CuPy were installed, `adopt` would have made a CuPy array of this tensor by now.
        return _array_api_backend(compat.array_namespace(array), f"cuda:{card}")
    return CudaBackend(card)


def origin_of(device: object) -> Origin:
    """Where the attributes of a model lie after `to(device)`."""
    if not isinstance(device, str) and device is not None:
        device_name(device)
        xp = _library_of(device)
        if not compat.is_cupy_namespace(xp):
            return Origin(xp, device)
    backend = _choose_backend(device, np.empty(0), 0, 0)
    return HOST if backend.on_host else Origin(backend.xp, backend.device)


def _transfer_pays(flops_per_entry: float, entries: float) -> bool:
    if flops_per_entry < _PAYS_FLOPS_PER_ENTRY or flops_per_entry * entries < _PAYS_FLOPS:
        return False
    try:
        return has_cupy() and CudaBackend(None) is not None
    except DeviceError:
        return False


def _library_of(device: object) -> ModuleType:
    library = type(device).__module__.partition(".")[0]
    if library in ("cupy", "torch"):
        return import_module(f"array_api_compat.{library}")
    module = import_module("jax.numpy" if library == "jaxlib" else library)
    if module is np or not hasattr(module, "__array_namespace_info__"):
        raise ValueError(
            f"device must be None, a name such as 'cpu' or 'cuda:0', or an array library's "
            f"device object, not {device!r}."
        )
    return module


def _array_api_backend(xp: ModuleType, device: object) -> Backend:
    if "float64" not in xp.__array_namespace_info__().dtypes(device=device):
        raise DeviceError(
            f"The device {device} has no float64, which longaxis needs to check its results. "
            "Use device='cpu': results still come back on the data's device."
        )
    # PyTorch may take float32 products in fewer bits (autocast, TF32), but never float64 ones.
    return Backend(xp, device, str(device), trusts_float32=not compat.is_torch_namespace(xp))
