"""How kernels and their subroutines are declared, and the types of their arguments.

    @kernel(lambda item: (flat(item), INT), over=[(F32,), (F64,)])
    def halve(items: Array, count: int) -> None: ...

The package calls that as `run("halve", (items.dtype,), items, count)`. No kernel may allocate.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numba.core import types

from longaxis.backends.compiled.targets import TARGETS

TARGET = TARGETS[os.environ["LONGAXIS_BUILD_TARGET"]]
"""Vector sizes are constants, so each target is compiled in a process of its own."""

# Numba has no float16 arrays on the CPU. This type of the same size stands for their items.
HALF = types.Record.make_c_struct([("bits", types.uint16)])
# Numba compiles a subroutine anew for each literal that it is given, but not for these.
ZERO, TRUE, FALSE = cast(int, np.int64(0)), cast(bool, np.True_), cast(bool, np.False_)

F32, F64, INT32, INT64, UINT32 = "f4", "f8", "i4", "i8", "u4"
FLOATS = [(F32,), (F64,)]
INT, FLOAT, FLAG, NONE = types.int64, types.float64, types.boolean, types.none

_OPTIONS = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class Variant(NamedTuple):
    """One compiled form of a kernel."""

    symbol: str
    function: Any
    arguments: tuple[Any, ...]


VARIANTS: list[Variant] = []


def kernel[F: Callable[..., Any]](
    arguments: Callable[..., tuple[Any, ...]], over: Iterable[tuple[Any, ...]] = ((),)
) -> Callable[[F], F]:
    """Build a function once for each entry of `over`, from which `arguments` makes its types."""

    def declare(function: F) -> F:
        compiled = subroutine(function)
        for variant in over:
            symbol = "_".join(map(str, [TARGET.name, function.__name__, *variant]))
            VARIANTS.append(Variant(symbol, compiled, arguments(*variant)))
        return compiled

    return declare


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """A function that only kernels call."""
    return cast(F, numba.njit(**_OPTIONS)(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A subroutine that is pasted into its callers, as its arguments are too many to pass."""
    return cast(F, numba.njit(**_OPTIONS, forceinline=True)(function))


def item_type(name: str) -> Any:
    return HALF if name == "f2" else numba.from_dtype(np.dtype(name))


def flat(item: str = F64) -> Any:
    """A contiguous vector."""
    return types.Array(item_type(item), 1, "C")


def by_rows(item: str = F64, axes: int = 2) -> Any:
    """In C order."""
    return types.Array(item_type(item), axes, "C")


def strided(item: str = F64, axes: int = 2) -> Any:
    return types.Array(item_type(item), axes, "A")


def read_only(array: Any) -> Any:
    """An array that need not be writable. A kernel that writes to it does not compile."""
    return array.copy(readonly=True)


def several(*members: Any, named: type | None = None) -> Any:
    """A tuple, or an instance of a named tuple."""
    return types.BaseTuple.from_types(members, named)


class Numbers(NamedTuple):
    """An array of any of the stored types, which `for_stored_types` reads. Callers pass an array.

    One kernel then serves every type, and only the loop that loads them is compiled for each.
    """

    array: Any
    """With its own shape and strides, but typed as bytes."""
    code: int


def numbers(axes: int) -> Any:
    return several(read_only(strided("u1", axes)), INT, named=Numbers)


def type_code(name: str) -> int:
    """From the kind and the size of an item, such as "f4"."""
    return 256 * ord(name[0]) + int(name[1:])
