"""Number formats, described once for every array library."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from string import ascii_lowercase
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Array(Protocol):
    """An array of any library. It lists only operations that the array API standard promises."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def T(self) -> Array: ...
    def __getitem__(self, index: Any, /) -> Array: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def __add__(self, other: Any, /) -> Array: ...
    def __sub__(self, other: Any, /) -> Array: ...
    def __mul__(self, other: Any, /) -> Array: ...
    def __truediv__(self, other: Any, /) -> Array: ...
    def __matmul__(self, other: Any, /) -> Array: ...


type Host = NDArray[Any]
"""A NumPy array."""
type Parts = tuple[Array, ...]
"""What a pass computes from one block, or merges from several."""
type DType = np.dtype[Any]

F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")
EPS: dict[DType, float] = {F32: 2.0**-23, F64: 2.0**-52}
EPS64 = EPS[F64]
SMALLEST: dict[DType, float] = {F32: 2.0**-149, F64: 2.0**-1074}
EXACT_INTEGERS = 2**52
"""Whole numbers below this size are exact in float64, and so is the difference of any two."""
_LONGEST_UNTHREADED = 10_000
TINY = float(np.finfo(F64).tiny)

_FLOAT_EPS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": EPS[F32]}
_FITS_FLOAT32 = {*_FLOAT_EPS, "bool", "int8", "uint8", "int16", "uint16"}
_BEYOND_FLOAT64 = {"int64", "uint64", "float96", "float128"}
_KNOWN = {*_FITS_FLOAT32, *_BEYOND_FLOAT64, "int32", "uint32", "float64"}


class ComplexError(ValueError):
    """The data is complex."""


@dataclass(frozen=True)
class Stored:
    """How the input's numbers are stored."""

    name: str
    eps: float
    """The relative rounding error of a stored value, which is 0 for integers."""
    output: DType
    """The type of the results, unless the user names another."""
    fits_float32: bool
    """Whether every value is exact in float32."""
    beyond_float64: bool
    """Whether a value can have more digits than a float64 holds."""
    nbytes: int
    """The size of one value."""


@lru_cache(typed=True)
def stored_as(dtype: object) -> Stored:
    """Describe a dtype of any array library, or say why it cannot be analysed."""
    name = getattr(dtype, "name", None) or str(dtype).rpartition(".")[2]
    if name.startswith("complex"):
        raise ComplexError(
            "Complex data not supported. For complex PCA, take the SVD of the centred data: "
            "`numpy.linalg.svd(numpy.asarray(X) - numpy.asarray(X).mean(axis=-2, keepdims=True), "
            "full_matrices=False)`. If the imaginary parts are only rounding, pass `numpy.real(X)`."
        )
    if name.startswith(("datetime", "timedelta")):
        raise ValueError(
            f"The data holds times ({name}). Convert them with `numpy.asarray(X).astype('int64')`."
        )
    if name.startswith(("str", "bytes", "String")):
        raise ValueError(
            "The data holds text (strings), not numbers. Convert it with "
            "`numpy.asarray(X).astype(float)`, or encode the categories first."
        )
    if name not in _KNOWN:
        raise ValueError(f"The dtype {dtype} is not supported. Convert the data to float32.")
    eps = _FLOAT_EPS.get(name, EPS64 if "float" in name else 0.0)
    output = F32 if name in _FLOAT_EPS else F64
    nbytes = int(name.lstrip(ascii_lowercase) or 8) // 8
    return Stored(name, eps, output, name in _FITS_FLOAT32, name in _BEYOND_FLOAT64, nbytes)


def dot(a: Host, b: Host) -> float:
    """For long vectors, `@` would wake the threads of BLAS, which then slow the next pass."""
    return float(a @ b if len(a) <= _LONGEST_UNTHREADED else np.einsum("j,j->", a, b))


def two_sum(a: Host, b: Host) -> tuple[Host, Host]:
    """a + b rounded to float64, and the exact error of that rounding. This is Knuth's TwoSum."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)


def format_bytes(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"
