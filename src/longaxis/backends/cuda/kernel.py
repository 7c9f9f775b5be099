"""Compiling and launching the kernels in this folder's .cu files."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longaxis.dtypes import F32, F64, Array, DType, stored_as

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "Half",
    "float32": "float",
    "float64": "double",
}
_BLOCK_THREADS, _WARP = 256, 32
_ENOUGH_THREADS = 2**18
_SHORTEST_RUN, LONGEST_RUN = 16, 256
"""A run is one running sum, and 256 squares of bytes stay exact in float32."""
_FEW_RUNS = 2048
"""CuPy adds up columns on one thread block for every 32 of them, however many rows there are."""
_NULL = np.uint64(0)


class Preparation(NamedTuple):
    """y = (x − shift) · up · roots, with vectors on the card. None does nothing."""

    shift: Array | None = None
    """In the `exact_type`."""
    up: Array | None = None
    roots: Array | None = None
    weights: Array | None = None
    """For the column sums alone."""

    def contiguous(self, cupy: Any) -> list[Array | None]:
        """A kernel sees no strides but those that it is told."""
        return [v if v is None else cupy.ascontiguousarray(v) for v in self]


class Program(NamedTuple):
    """A kernel, and the types that it is compiled for: see entries.cu."""

    file: str
    name: str
    raw: DType = F32
    work: DType = F32


CENTRE = Program("centre.cu", "centre")
TO_DIGITS, FROM_DIGITS = Program("digits.cu", "to_digits"), Program("digits.cu", "from_digits")
PURIFY = Program("projector.cu", "purify")


def exact_type(raw: DType, work: DType) -> DType:
    """The type in which a shift is subtracted."""
    return work if stored_as(raw).fits_float32 else F64


def source(program: Program) -> str:
    file, _, raw, work = program
    types = {"Raw": raw, "Exact": exact_type(raw, work), "Work": work}
    names = "".join(f"#define {name} {C_TYPES[dtype.name]}\n" for name, dtype in types.items())
    paths = (Path(__file__).with_name(name) for name in ("entries.cu", file))
    return names + "".join(path.read_text(encoding="ascii") for path in paths)


@cache
def _compiled(cupy: Any, program: Program) -> Any:
    return cupy.RawKernel(source(program), program.name, options=("--std=c++17",))


def launch(cupy: Any, program: Program, threads: int, *arguments: Any) -> None:
    """Each argument is an array on the card, a whole number, or None for a null pointer."""
    blocks = -(-threads // _BLOCK_THREADS)
    _compiled(cupy, program)((blocks,), (_BLOCK_THREADS,), tuple(map(_argument, arguments)))


def run_length(matrix: Any) -> int:
    """The rows that one thread takes: a power of two that leaves enough threads."""
    length = min(max(matrix.size // _ENOUGH_THREADS, _SHORTEST_RUN), LONGEST_RUN)
    return 1 << int(length).bit_length() - 1


def is_by_columns(matrix: Any) -> bool:
    return bool(abs(matrix.strides[0]) < abs(matrix.strides[1]))


def centre(
    cupy: Any, x: Any, work: DType, steps: Preparation, y: Any = None, powers: int = 0
) -> Any:
    """Fills y, if given. Returns that many float64 rows: the column sums, and those of squares."""
    (rows, columns), by_columns = x.shape, is_by_columns(x)
    if not x.size:
        return cupy.zeros((powers, columns))
    runs = max(-(-rows // run_length(x)), min(rows, _WARP) if by_columns else 1)
    totals = cupy.empty((runs, powers * columns), F64) if powers else None
    arrays = (*strided(x), *strided(y), *steps.contiguous(cupy), totals)
    program = CENTRE._replace(raw=x.dtype, work=work)
    launch(cupy, program, runs * columns, *arrays, powers, rows, columns, runs, by_columns)
    return None if totals is None else column_sums(cupy, totals).reshape(powers, columns)


def column_sums(cupy: Any, matrix: Any) -> Any:
    """In float64 throughout."""
    if len(matrix) == 1:
        return matrix[0].astype(F64, copy=False)
    if len(matrix) > _FEW_RUNS:
        return centre(cupy, matrix, F64, Preparation(), powers=1)[0]
    return cupy.sum(matrix, axis=0, dtype=F64)


def strided(matrix: Any) -> tuple[Any, ...]:
    if matrix is None:
        return None, 0, 0
    return matrix, *(stride // matrix.itemsize for stride in matrix.strides)


def _argument(value: Any) -> Any:
    if value is None:
        return _NULL
    return np.int64(value) if isinstance(value, int | np.integer) else value
