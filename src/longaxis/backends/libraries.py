"""Taking arrays from the caller's library without a copy, and handing results back in it."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import array_api_compat as compat
import numpy as np

from longaxis.backends.tracing import is_traced
from longaxis.dtypes import Array, Host
from longaxis.errors import DeviceError


def to_host(array: Any) -> Host:
    """An array of any library and device as a NumPy array, which may share its memory."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_cupy_array(array):
        # The copy must queue behind the work on the array's own card.
        with array.device:
            return array.get(order="A")
    if compat.is_dask_array(array):
        # NumPy cannot convert chunks that lie on a card.
        return to_host(array.compute())  # type: ignore[no-untyped-call, unused-ignore]
    if compat.is_torch_array(array):
        array = array.detach().cpu()
        return (array.float() if "bfloat16" in str(array.dtype) else array).numpy()
    if (
        hasattr(array, "__array_namespace__")
        and hasattr(array, "__dlpack__")
        and not compat.is_jax_array(array)
    ):
        return np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def lies_on(array: Any, card: Any) -> bool:
    """Whether this is a CuPy array on that card.

    Callers move any other array through the host, because CuPy's copy from card to card does not
    wait until the source has been computed.
    """
    return bool(compat.is_cupy_array(array) and array.device.id == card.id)


def cuda_index(device: Any) -> int | None:
    """The number of the card that a CuPy, torch or JAX device object stands for."""
    library = type(device).__module__.partition(".")[0]
    if library == "cupy":
        return int(device.id)
    if library == "torch" and device.type == "cuda":
        return int(device.index or 0)
    if getattr(device, "platform", None) == "gpu":
        return int(device.local_hardware_id)
    return None


def is_cpu(device: object) -> bool:
    return "cpu" in (getattr(device, "type", None), getattr(device, "platform", None))


def is_linalg_error(error: Exception) -> bool:
    """It goes by name, because each library has its own LinAlgError and they share no base."""
    return type(error).__name__.endswith("LinAlgError")


def on_device_of(array: Any) -> AbstractContextManager[object]:
    """Makes the array's card the current one, since CuPy always computes on the current card."""
    return array.device if compat.is_cupy_array(array) else nullcontext()


def has_cupy() -> bool:
    return find_spec("cupy") is not None


@dataclass(frozen=True)
class Origin:
    """The library and the device in which the caller gets results."""

    xp: ModuleType = np
    device: Any = "cpu"

    @property
    def on_host(self) -> bool:
        return self.xp is np or is_cpu(self.device)

    def export(self, array: Any) -> Any:
        """The array in this library and on this device."""
        xp = self.xp
        if xp is np:
            return to_host(array)
        torch = sys.modules.get("torch")
        if torch and compat.is_torch_namespace(xp) and torch.is_inference_mode_enabled():
            # A model may keep this tensor, and autograd refuses those made in inference mode.
            with torch.inference_mode(False):
                return self.export(array)
        if compat.is_cupy_namespace(xp):
            with self.device:
                return xp.asarray(array if lies_on(array, self.device) else to_host(array))
        if compat.is_cupy_array(array) and cuda_index(self.device) == array.device.id:
            with array.device:
                return xp.from_dlpack(array)
        if compat.array_namespace(array) is xp:
            return compat.to_device(array, self.device)
        # Other libraries refuse memory that is read-only, scattered or reversed.
        host = np.require(to_host(array), requirements="W")
        if (
            not (host.flags.c_contiguous or host.flags.f_contiguous)
            or min(host.strides, default=0) < 0
        ):
            host = host.copy()
        if compat.is_jax_namespace(xp) and is_cpu(self.device):
            return compat.to_device(xp.from_dlpack(host), self.device)
        return xp.asarray(host, device=self.device)


HOST = Origin()


def adopt(array: Any) -> tuple[Array, Origin]:
    """The array to compute with, and where the results must go back to.

    Where it can, it views the same memory as a NumPy or CuPy array, because the backends for those
    are the fastest. Neither library has a bfloat16, so that type is viewed as 16-bit integers.
    """
    if is_traced(array):
        raise TypeError(
            "X is being traced, as under jit, export, vmap or grad, and has no values to read. "
            "Only transform and inverse_transform can be traced. Call this outside the trace."
        )
    xp, device = compat.array_namespace(array), compat.device(array)
    is_torch = compat.is_torch_array(array)
    if not (is_torch or compat.is_jax_array(array)):
        return _bits(array) if compat.is_cupy_array(array) else array, Origin(xp, device)
    if is_torch:
        if "strided" not in str(array.layout):
            raise TypeError(
                "Sparse torch tensors are not supported. Pass a SciPy or CuPy sparse matrix."
            )
        array = array.detach().resolve_neg()
    elif len(array.devices()) > 1:
        return _bits(np.asarray(array)), Origin(xp, min(array.devices(), key=lambda d: d.id))
    else:
        (device,) = array.devices()
    origin, card = Origin(xp, device), cuda_index(device)
    if not is_cpu(device) and (card is None or not has_cupy()):
        if is_torch:
            return array, origin
        raise DeviceError(
            f"JAX arrays on {device} are analysed through CuPy, on CUDA cards only. Install the "
            "cuda12 or cuda13 extra of longaxis, or pass numpy.asarray(X)."
        )
    if is_torch and array.dtype == xp.bfloat16:
        array = array.view(xp.int16)
    if card is None:
        return _bits(np.asarray(array)), origin
    import cupy

    with cupy.cuda.Device(card):
        return _bits(cupy.from_dlpack(array)), origin


def _bits(array: Any) -> Array:
    return array.view(np.int16) if array.dtype.name == "bfloat16" else array
