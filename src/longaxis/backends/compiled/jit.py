"""How kernels are compiled, kept on disk and called."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, config, serialize, types
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba has no float16 arrays on the CPU. This type of the same size stands for their items.
HALF = types.Record.make_c_struct([("bits", types.uint16)])
# Numba compiles a subroutine anew for each literal that it is given, but not for these.
ZERO, TRUE, FALSE = cast(int, np.int64(0)), cast(bool, np.True_), cast(bool, np.False_)
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SUBROUTINE = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}


@functools.cache
def _stamp() -> bytes:
    """Kernels inline code from their neighbours, so a change to any file here makes all stale."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(sources + numba.__version__.encode()).digest()


class _DiskCache(caching.FunctionCache):
    """Numba's choice of folder, with one file for each signature and target.

    Numba's own index notices changes to one source file only, ignores bounds checks, and can name
    the wrong file after two processes have written to it at once.
    """

    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function)
        self._allocates = allocates

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((signature, codegen.magic_tuple(), config.BOUNDSCHECK, sys.version_info[:2]))
        digest = hashlib.sha256(key.encode()).hexdigest()[:20]
        module = self._py_func.__module__.rpartition(".")[2]
        return Path(self.cache_path, f"{module}.{self._py_func.__name__}-{digest}.nbc")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, which loading does not need.
        try:
            with self._path(sig, target_context.codegen()).open("rb") as file:
                if file.read(len(_stamp())) != _stamp():
                    return None
                saved = pickle.load(file)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        if self._allocates:
            rtsys.initialize(target_context)
        return self._impl.rebuild(target_context, saved)

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            path = self._path(sig, data.codegen)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            with contextlib.suppress(OSError):  # A full disk must not fail a fit.
                draft.write_bytes(_stamp() + serialize.dumps(self._impl.reduce(data)))
                os.replace(draft, path)


def kernel(function: Function, allocates: bool = True) -> Function:
    """Compile on first use, to run without the GIL, and keep the result on disk."""
    dispatcher = numba.njit(**_OPTIONS, _nrt=allocates)(function)
    # With no writable folder, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _DiskCache(function, allocates)
    return cast(Function, dispatcher)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references and loads sooner."""
    return kernel(function, allocates=False)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates nothing."""
    return cast(Function, numba.njit(**_SUBROUTINE)(function))


def inlined(function: Function) -> Function:
    """A subroutine that is pasted into its callers, as its arguments are too many to pass."""
    return cast(Function, numba.njit(**_SUBROUTINE, forceinline=True)(function))


def _general_type(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        item = HALF if value.dtype == np.float16 else numba.from_dtype(value.dtype)
        return types.Array(item, value.ndim, "C" if value.ndim == 1 else "A")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_general_type(item) for item in value], type(value))
    return numba.typeof(value)


_entries: dict[Any, Callable[..., Any]] = {}


def launch(function: Any, variant: Any, *arguments: Any) -> Any:
    """Call a kernel that is compiled once for each `variant`: the dtypes that differ among calls.

    A plain call would compile again for every layout, and for read-only arrays. Here vectors must
    be contiguous, and matrices may have any strides. Nothing checks the types of later calls.
    """
    entry = _entries.get((function, variant))
    if entry is None:
        entry = function.compile(tuple(_general_type(argument) for argument in arguments))
        _entries[function, variant] = entry
    return entry(*arguments)
