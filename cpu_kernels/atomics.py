"""Whole numbers through which the threads in one kernel take turns.

What a thread wrote before it changed such a number is visible to any thread that sees the change.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import types

from cpu_kernels.declare import TARGET
from cpu_kernels.simd import I64, Emitter, emit_opaque, operation, writable


@operation
def observe(array: Any, index: Any) -> Any:
    return types.int64, lambda emit, *place: emit.builder.load_atomic(
        emit.address(array, *place, I64(1)), "acquire", 8
    )


@operation
def publish(array: Any, index: Any, value: Any) -> Any:
    def write(emit: Emitter, target: Any, at: Any, number: Any) -> None:
        pointer = emit.address(writable(array), target, at, I64(1))
        emit.builder.store_atomic(number, pointer, "release", 8)

    return types.none, write


@operation
def count_down(array: Any, index: Any) -> Any:
    """Subtract one, and give what is left."""

    def subtract(emit: Emitter, target: Any, at: Any) -> Any:
        pointer = emit.address(writable(array), target, at, I64(1))
        return emit.builder.sub(emit.builder.atomic_rmw("sub", pointer, I64(1), "acq_rel"), I64(1))

    return types.int64, subtract


@operation
def replace(array: Any, index: Any, old: Any, new: Any) -> Any:
    """Write `new` if the item is `old`, and say whether it was. Only one thread can succeed."""

    def exchange(emit: Emitter, target: Any, at: Any, *numbers: Any) -> Any:
        pointer = emit.address(writable(array), target, at, I64(1))
        outcome = emit.builder.cmpxchg(pointer, *numbers, "acq_rel", "acquire")
        return emit.builder.extract_value(outcome, 1)

    return types.boolean, exchange


@operation
def pause() -> Any:
    """For a loop that waits. It leaves the core to any other thread that shares it."""

    def rest(emit: Emitter) -> None:
        emit.call("llvm.x86.sse2.pause", ir.VoidType())

    return types.none, rest if TARGET.is_x86 else emit_opaque
