"""A SIMD value for kernels, as portable LLVM vector code.

    total = zeros(x)                                # one register of x's dtype
    for i in range(0, x.size, lanes(x)):
        total = fma(load_first(x, i, x.size - i), broadcast(2.0, x), total)

An index is a whole number or a tuple of them, never negative, and lanes run along the last axis.
`like` is an array or a vector, and gives the type. Vectors take +, - and *.
In the library for tests, every load and store is checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import typeof
from numba.core import cgutils, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from cpu_kernels.declare import (
    HALF,
    TARGET,
    item_type,
    subroutine,
    type_code,
)
from longaxis.backends.compiled.records import (
    STORED_TYPES,
)

HAS_AVX512 = "avx512f" in TARGET.features
VECTOR_BYTES = TARGET.vector_bytes

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


def vector_of(like: Any) -> Vector:
    if isinstance(like, Vector):
        return like
    return Vector(like.dtype, 8 * VECTOR_BYTES // like.dtype.bitwidth)


def writable(array: Any) -> Any:
    if not array.mutable:
        raise TypeError("This array is declared as read-only.")
    return array


class Emitter:
    """Writes LLVM instructions. Arguments are LLVM values, and `kind` is a Numba type."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def allow_vnni(self) -> None:
        """In this function alone, which only a processor with VNNI may then call."""
        features = ",".join(f"+{name}" for name in (*sorted(TARGET.features), TARGET.vnni))
        # LLVM would otherwise split the instruction, as suits the first processors that had it.
        attribute = f'"target-features"="{features},+fast-dpwssd"'
        # llvmlite's own `add` knows no attribute with a value.
        set.add(self.builder.function.attributes, attribute)

    def zeros(self, kind: Vector) -> Any:
        return self.context.get_value_type(kind)(None)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(order))

    def splat(self, scalar: Any, count: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return self.shuffle(single, single, [0] * count)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call(f"llvm.fmuladd.{_suffix(a.type)}", a.type, a, b, c)

    def convert(self, value: Any, source: Any, kind: Vector) -> Any:
        """From items of the type `source`, to floats."""
        if source == kind.dtype:
            return value
        target = self.context.get_value_type(kind)
        if source == HALF:
            halves = self.builder.bitcast(value, ir.VectorType(ir.HalfType(), kind.count))
            return self.builder.fpext(halves, target)
        if isinstance(source, types.Integer):
            return (self.builder.sitofp if source.signed else self.builder.uitofp)(value, target)
        widens = source.bitwidth < kind.dtype.bitwidth
        return (self.builder.fpext if widens else self.builder.fptrunc)(value, target)

    def address(self, kind: Any, array: Any, index: Any, count: Any) -> Any:
        """Of the item at `index`, from which `count` items along the last axis will be touched."""
        builder = self.builder
        fields = self.context.make_array(kind)(self.context, builder, array)
        shape = cgutils.unpack_tuple(builder, fields.shape)
        indices = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
        if config.BOUNDSCHECK:
            last = builder.add(indices[-1], builder.sub(count, I64(1)))
            with builder.if_then(builder.icmp_signed(">", count, I64(0))):
                for place, size in zip([*indices, last], [*shape, shape[-1]], strict=True):
                    with builder.if_then(builder.icmp_unsigned(">=", place, size)):
                        self.context.call_conv.return_user_exc(builder, IndexError, ("vector",))
        strides = cgutils.unpack_tuple(builder, fields.strides)
        pointer = cgutils.get_item_pointer2(
            self.context, builder, fields.data, shape, strides, kind.layout, indices
        )
        item = ir.IntType(16) if kind.dtype == HALF else pointer.type.pointee
        return builder.bitcast(pointer, item.as_pointer())

    def load(self, pointer: Any, count: int) -> Any:
        whole = ir.VectorType(pointer.type.pointee, count).as_pointer()
        return self.builder.load(self.builder.bitcast(pointer, whole), align=1)

    def store(self, pointer: Any, value: Any) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def mask(self, count: Any, width: int) -> Any:
        numbers = ir.VectorType(I32, width)(list(range(width)))
        limit = self.splat(self.builder.trunc(count, I32), width)
        return self.builder.icmp_signed("<", numbers, limit)

    def stride(self, kind: Any, array: Any) -> Any:
        """Of the last axis, in bytes."""
        if kind.layout == "C":
            return I64(kind.dtype.bitwidth // 8)
        strides = self.context.make_array(kind)(self.context, self.builder, array).strides
        return self.builder.extract_value(strides, kind.ndim - 1)

    def move_first(
        self, kind: Any, array: Any, index: Any, count: Any, width: int, value: Any = None
    ) -> Any:
        """Store the first `count` lanes of `value`, or load as many. The stride may be any."""
        builder = self.builder
        count = self.call("llvm.smin.i64", I64, count, I64(width))
        pointer = self.address(kind, array, index, count)
        item = pointer.type.pointee
        vector, size = ir.VectorType(item, width), self.context.get_abi_sizeof(item)
        stride = self.stride(kind, array)
        result = cgutils.alloca_once(builder, vector)

        def whole() -> Any:
            return self.load(pointer, width) if value is None else self.store(pointer, value)

        def masked() -> Any:
            name, mask = f"{_suffix(vector)}.p0", self.mask(count, width)
            if value is None:
                return self.call(
                    f"llvm.masked.load.{name}", vector, pointer, I32(1), mask, vector(None)
                )
            return self.call(
                f"llvm.masked.store.{name}", ir.VoidType(), value, pointer, I32(1), mask
            )

        def one_by_one() -> Any:
            spill = cgutils.alloca_once(builder, vector)
            builder.store(vector(None) if value is None else value, spill)
            with cgutils.for_range(builder, count) as loop:
                lane = builder.gep(builder.bitcast(spill, pointer.type), [loop.index])
                place = cgutils.pointer_add(builder, pointer, builder.mul(loop.index, stride))
                source, target = (place, lane) if value is None else (lane, place)
                builder.store(builder.load(source), target)
                emit_opaque(self)
            return builder.load(spill)

        def run(move: Callable[[], Any]) -> None:
            moved = move()
            if value is None:
                builder.store(moved, result)

        def choose(condition: Any, usual: Callable[[], Any], rare: Callable[[], Any]) -> Any:
            with builder.if_else(condition, likely=True) as branches:
                for branch, move in zip(branches, (usual, rare), strict=True):
                    with branch:
                        run(move)
            return builder.load(result)

        adjacent = builder.icmp_signed("==", stride, I64(size))
        if HAS_AVX512:
            return choose(adjacent, masked, one_by_one)
        full = builder.and_(adjacent, builder.icmp_signed("==", count, I64(width)))
        if TARGET.is_x86 and size >= 4:
            return choose(full, whole, lambda: choose(adjacent, masked, one_by_one))
        return choose(full, whole, one_by_one)


def emit_opaque(emit: Emitter) -> None:
    """Nothing, but LLVM cannot know that, and so spends no time on vectorising the loop."""
    emit.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def operation(define: Callable[..., Any]) -> Any:
    """Make a function for kernels from `define(*types) -> (result type, emit)`.

    `emit(emitter, *values)` writes the instructions. Whole numbers arrive as 64 bits.
    """

    def widened(kind: Any) -> Any:
        if isinstance(kind, types.Tuple | types.UniTuple):
            return types.Tuple([widened(item) for item in kind])
        return types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind)

    def typer(_: Any, *kinds: Any) -> Any:
        kinds = tuple(widened(kind) for kind in kinds)
        result, emit = define(*kinds)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = emit(Emitter(context, builder), *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value() if result == types.none else value

        return result(types.StarArgTuple.from_types(kinds)), generate

    typer.__name__ = define.__name__
    return intrinsic(typer)


@operation
def lanes(like: Any) -> Any:
    """How many items a vector holds: a constant to the compiler."""
    return types.int64, lambda emit, _: I64(vector_of(like).count)


@operation
def zeros(like: Any) -> Any:
    return vector_of(like), lambda emit, _: emit.zeros(vector_of(like))


@operation
def broadcast(scalar: Any, like: Any) -> Any:
    kind = vector_of(like)
    return kind, lambda emit, value, _: emit.splat(
        emit.context.cast(emit.builder, value, scalar, kind.dtype), kind.count
    )


@operation
def load(array: Any, index: Any) -> Any:
    """A whole vector of adjacent items."""
    kind = vector_of(array)
    return kind, lambda emit, *place: emit.load(
        emit.address(array, *place, I64(kind.count)), kind.count
    )


@operation
def store(array: Any, index: Any, vector: Any) -> Any:
    """Write all lanes to adjacent items, converted to the array's type."""
    kind = Vector(writable(array).dtype, vector.count)
    return types.none, lambda emit, target, at, value: emit.store(
        emit.address(array, target, at, I64(kind.count)), emit.convert(value, vector.dtype, kind)
    )


@operation
def load_first(array: Any, index: Any, count: Any, like: Any = None) -> Any:
    """Up to `count` items of any stride, and zeros after them. `like` converts them to floats."""
    kind = vector_of(like or array)
    return kind, lambda emit, *place: emit.convert(
        emit.move_first(array, *place[:3], kind.count), array.dtype, kind
    )


@operation
def store_first(array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Write up to `count` lanes to items of any stride, converted to the array's type."""
    kind = Vector(writable(array).dtype, vector.count)
    return types.none, lambda emit, target, at, first, value: emit.move_first(
        array, target, at, first, kind.count, emit.convert(value, vector.dtype, kind)
    )


@operation
def add_to(array: Any, index: Any, vector: Any) -> Any:
    """Add the lanes to adjacent items, in the array's type: float32 sums to float64 totals."""
    kind = Vector(writable(array).dtype, vector.count)

    def add(emit: Emitter, target: Any, at: Any, value: Any) -> None:
        pointer = emit.address(array, target, at, I64(kind.count))
        value = emit.convert(value, vector.dtype, kind)
        emit.store(pointer, emit.builder.fadd(emit.load(pointer, kind.count), value))

    return types.none, add


@operation
def convert(vector: Any, like: Any) -> Any:
    """As many lanes, in the float type of `like`."""
    kind = Vector(like.dtype, vector.count)
    return kind, lambda emit, value, _: emit.convert(value, vector.dtype, kind)


@operation
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return a, Emitter.fma


@operation
def sqrt(vector: Any) -> Any:
    return vector, lambda emit, a: emit.call(f"llvm.sqrt.{_suffix(a.type)}", a.type, a)


@operation
def sum_lanes(vector: Any) -> Any:
    def add_halves(emit: Emitter, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            low = emit.shuffle(value, value, list(range(half)))
            value = emit.builder.fadd(low, emit.shuffle(value, value, list(range(half, 2 * half))))
        return emit.builder.extract_element(value, I32(0))

    return vector.dtype, add_halves


def emit_prefetch(emit: Emitter, address: Any, locality: int = 3) -> None:
    pointer = emit.builder.inttoptr(address, cgutils.voidptr_t)
    emit.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(locality), I32(1))


@operation
def prefetch(array: Any, offset: Any) -> Any:
    """Ask for the cache line `offset` items from the start. It may lie outside: nothing is read."""

    def ask(emit: Emitter, source: Any, items: Any) -> None:
        start = emit.context.make_array(array)(emit.context, emit.builder, source).data
        emit_prefetch(emit, emit.builder.ptrtoint(emit.builder.gep(start, [items]), I64))

    return types.none, ask


@operation
def prefetch_beyond(array: Any, index: Any, distance: Any) -> Any:
    """Ask for the cache line `distance` bytes from an item."""

    def ask(emit: Emitter, source: Any, at: Any, ahead: Any) -> None:
        item = emit.builder.ptrtoint(emit.address(array, source, at, I64(0)), I64)
        emit_prefetch(emit, emit.builder.add(item, ahead))

    return types.none, ask


@operation
def is_adjacent(array: Any) -> Any:
    """Whether the last axis is contiguous. Under this test, loads and stores skip their own."""
    size = I64(array.dtype.bitwidth // 8)
    return types.boolean, lambda emit, source: emit.builder.icmp_signed(
        "==", emit.stride(array, source), size
    )


@operation
def keep_loop() -> Any:
    """Keep LLVM from unrolling or vectorising a loop where that would only slow compilation."""
    return types.none, emit_opaque


@operation
def address_of(array: Any) -> Any:
    return types.int64, lambda emit, source: emit.builder.ptrtoint(
        emit.context.make_array(array)(emit.context, emit.builder, source).data, I64
    )


def for_stored_types(function: Callable[..., None]) -> Any:
    """A subroutine that is called with `Numbers` first, and gets the array with its own type."""
    dispatcher = subroutine(function)

    def choose(stored: Any, *others: Any) -> Any:
        def emit_calls(emit: Emitter, given: Any, *values: Any) -> None:
            context, builder = emit.context, emit.builder
            array, code = cgutils.unpack_tuple(builder, given)
            untyped = context.make_array(stored[0])(context, builder, array)
            layout = {name: getattr(untyped, name) for name in ("shape", "strides", "itemsize")}
            compiled = typeof(dispatcher)
            for name in STORED_TYPES:
                kind = stored[0].copy(dtype=item_type(name))
                signature = compiled.get_call_type(context.typing_context, (kind, *others), {})
                with builder.if_then(builder.icmp_signed("==", code, I64(type_code(name)))):
                    typed = context.make_array(kind)(context, builder)
                    data = builder.bitcast(untyped.data, typed.data.type)
                    context.populate_array(typed, data=data, meminfo=None, **layout)
                    context.get_function(compiled, signature)(builder, (typed._getvalue(), *values))

        return types.none, emit_calls

    return operation(choose)


def _define_operator(functions: tuple[Any, ...], on_floats: str, on_integers: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        return a if isinstance(a, Vector) and a == b else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = isinstance(signature.return_type.dtype, types.Float)
        return getattr(builder, on_floats if is_float else on_integers)(*values)

    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, Vector, Vector)(generate)


_define_operator((operator.add, operator.iadd), "fadd", "add")
_define_operator((operator.sub, operator.isub), "fsub", "sub")
_define_operator((operator.mul, operator.imul), "fmul", "mul")
