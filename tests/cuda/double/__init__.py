"""A stand-in for CuPy, as strict as its source says the real one is. It shows nothing of a card.

The real array_api_compat.cupy is imported on top of it, so its wrappers run too.
"""

import sys
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

import array_api_compat
import numpy as np
from array_api_compat.common import _helpers

from tests.cuda.double import arrays, cublas, extras, linalg, machine, raw, sparse

_AS_IN_NUMPY = """dtype bool_ intp int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
    complex64 complex128 finfo iinfo isdtype broadcast_shapes"""
_VIEWS = """reshape swapaxes transpose flip diagonal broadcast_to"""
_MOVERS = """repeat take tile vstack where"""
_KERNELS = """abs arange empty_like equal isfinite isinf isnan log maximum ones ones_like round sqrt
    square zeros zeros_like"""
_IMPORTED_BY_COMPAT = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh invert left_shift max
    min power right_shift"""
_PACKAGES = ("cupy", "cupyx", "array_api_compat.cupy")


def _each(names, wrap, source=np):
    return {name: wrap(getattr(source, name)) for name in names.split()}


def _same(thing):
    return thing


CONTENTS = {
    "cupy": {
        **_each("copysign frexp ldexp", arrays.kernel),
        **_each("take_along_axis triu", arrays.mover),
        **_each("argmax", arrays.reduction),
        **_each(_AS_IN_NUMPY, _same),
        **_each(_VIEWS, arrays.viewer),
        **_each(f"{_KERNELS} {_IMPORTED_BY_COMPAT}", arrays.kernel),
        **_each(_MOVERS, arrays.mover),
        **_each("eye searchsorted", partial(arrays.kernel, launches=2)),
        **_each("all argmin count_nonzero sum", arrays.reduction),
        **_each("ndarray asarray ascontiguousarray concatenate empty matmul", _same, arrays),
        **_each("copyto nonzero", _same, extras),
        "RawKernel": raw.RawKernel,
        "__version__": "double",
        "get_default_memory_pool": machine.MemoryPool,
    },
    "cupy.cublas": _each("gemm syrk", _same, cublas),
    "cupy.random": {"default_rng": extras.Generator},
    "cupy.linalg": {
        **_each("norm lstsq slogdet", partial(arrays.kernel, launches=3), np.linalg),
        **{n: linalg.factorisation(n) for n in ("cholesky", "eigh", "inv", "qr", "solve", "svd")},
    },
    "cupy.fft": {},
    "cupy.cuda": {
        **_each("Device Event Stream get_current_stream", _same, machine),
        "get_cublas_handle": machine.current_card,
        "is_available": lambda: machine.now.has_driver,
    },
    "cupy.cuda.cublas": {**cublas.CONSTANTS, "gemmStridedBatchedEx": cublas.gemm_of_bytes},
    "cupy.cuda.device": {"Device": machine.Device},
    "cupy.cuda.memory": {"OutOfMemoryError": machine.OutOfMemoryError},
    "cupy.cuda.runtime": {
        "CUDARuntimeError": machine.CUDARuntimeError,
        "getDeviceCount": machine.device_count,
        **cublas.TYPES,
        **extras.RUNTIME,
    },
    "cupyx": {
        "empty_pinned": arrays.empty_pinned,
        "zeros_pinned": extras.zeros_pinned,
        "errstate": linalg.errstate,
    },
    "cupyx.cusparse": {},
    "cupyx.scipy": {},
    "cupyx.scipy.linalg": {"solve_triangular": linalg.solve_triangular},
    "cupyx.scipy.sparse": _each("csr_array csc_array issparse", _same, sparse),
}


def _build():
    modules = {}
    for name, contents in CONTENTS.items():
        modules[name] = module = ModuleType(name)
        vars(module).update(contents, __spec__=ModuleSpec(name, None), __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules


_modules = _build()
cupy = _modules["cupy"]


def _swap(modules):
    """Put these in place of everything that is, or wraps, CuPy. Returns what was there."""
    prefixes = tuple(f"{package}." for package in _PACKAGES)
    names = [name for name in list(sys.modules) if f"{name}.".startswith(prefixes)]
    removed = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    vars(array_api_compat).pop("cupy", None)
    if "array_api_compat.cupy" in modules:
        array_api_compat.cupy = modules["array_api_compat.cupy"]
    for helper in vars(_helpers).values():
        if hasattr(helper, "cache_clear"):
            helper.cache_clear()
    return removed


@contextmanager
def installed():
    """Make `import cupy` give the double, on a new machine, which is yielded."""
    machine.now = machine.Machine()
    before = _swap(_modules)
    try:
        import_module("array_api_compat.cupy")
        yield machine.now
    finally:
        _modules.update(_swap(before))
