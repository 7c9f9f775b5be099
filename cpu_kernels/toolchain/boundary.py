"""The function through which Python calls a kernel: `int64 symbol(api, arguments)`.

It reads the tuple of arguments through the buffer protocol, checks each against the kernel's types,
and runs the kernel without the GIL. `api` holds the addresses of `records.PYTHON_API`.
"""

from __future__ import annotations

import inspect
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from cpu_kernels.declare import HALF, Numbers, Variant, type_code
from longaxis.backends.compiled.records import PYTHON_API, STORED_TYPES

_I8, _I32, _I64, _VOID = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.VoidType()
_POINTER, _SIZES = _I8.as_pointer(), _I64.as_pointer()
_API = _POINTER.as_pointer()

# Py_buffer, and the flags of PyObject_GetBuffer.
_VIEW = ir.LiteralStructType(
    [_POINTER, _POINTER, _I64, _I64, _I32, _I32, _POINTER, _SIZES, _SIZES, _SIZES, _POINTER]
)
_DATA, _OWNER, _ITEM_SIZE, _AXES, _FORMAT, _SHAPE, _STRIDES = 0, 1, 3, 5, 6, 7, 8
_WRITABLE, _WITH_FORMAT, _WITH_STRIDES, _C_ORDER = 0x1, 0x4, 0x18, 0x38
_KINDS = {"f": "efd", "i": "bhilq", "u": "BHILQ?"}
"""The letters of the buffer protocol's formats."""


def add_entry(context: Any, module: Any, variant: Variant, compiled: Any) -> None:
    """Define the variant's symbol in the module. `compiled` is Numba's result for it."""
    function = ir.Function(module, ir.FunctionType(_I64, [_API, _POINTER]), variant.symbol)
    entry = _Entry(context, function)
    builder, names = entry.builder, list(inspect.signature(variant.function).parameters)
    values = entry.members(function.args[1], variant.arguments, names, variant.symbol, ": ")

    thread = entry.python("PyEval_SaveThread", _POINTER)
    callee, returns = context.declare_function(module, compiled.fndesc), compiled.fndesc.restype
    status, result = context.call_conv.call_function(
        builder, callee, returns, variant.arguments, values
    )
    entry.python("PyEval_RestoreThread", _VOID, thread)
    entry.require(status.is_ok, f"{variant.symbol} left its arrays", "PyExc_IndexError")
    entry.finish(_I64(0) if returns == types.none else builder.zext(result, _I64))


class _Entry:
    """Writes one entry function."""

    def __init__(self, context: Any, function: Any) -> None:
        self.context, self.function, self.api = context, function, function.args[0]
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.views: list[Any] = []
        self.exit = function.append_basic_block()
        self.result = cgutils.alloca_once_value(self.builder, _I64(0))

    def python(self, name: str, result: Any, *arguments: Any) -> Any:
        return _call(self.builder, self.api, name, result, *arguments)

    def require(self, holds: Any, message: str, error: str = "PyExc_TypeError") -> None:
        builder = self.builder
        with builder.if_then(builder.not_(holds), likely=False):
            kind = builder.load(builder.bitcast(_address(builder, self.api, error), _API))
            text = self.context.insert_const_string(builder.module, message + ".")
            self.python("PyErr_SetString", _VOID, kind, text)
            builder.branch(self.exit)

    def finish(self, result: Any) -> None:
        builder = self.builder
        builder.store(result, self.result)
        builder.branch(self.exit)
        builder.position_at_end(self.exit)
        # A view that was never filled is all zeros, which releases nothing.
        for view in self.views:
            self.python("PyBuffer_Release", _VOID, view)
        builder.ret(builder.load(self.result))

    def members(self, given: Any, kinds: Any, names: Any, name: str, joint: str) -> list[Any]:
        size = self.python("PyTuple_Size", _I64, given)
        is_right = self.builder.icmp_signed("==", size, _I64(len(kinds)))
        self.require(is_right, f"{name} must be a tuple of {len(kinds)}")
        return [
            self._value(
                self.python("PyTuple_GetItem", _POINTER, given, _I64(i)),
                kind,
                f"{name}{joint}{member}",
            )
            for i, (kind, member) in enumerate(zip(kinds, names, strict=True))
        ]

    def _value(self, given: Any, kind: Any, name: str) -> Any:
        builder, context = self.builder, self.context
        if isinstance(kind, types.Array):
            item = kind.dtype
            stored = "f2" if item == HALF else f"{item.name[0]}{item.bitwidth // 8}"
            return self._array(given, kind, (stored,), name)[0]
        if getattr(kind, "instance_class", None) is Numbers:
            return context.make_tuple(
                builder, kind, self._array(given, kind[0], STORED_TYPES, name)
            )
        if isinstance(kind, types.BaseTuple):
            names = getattr(kind, "fields", range(len(kind)))
            return context.make_tuple(builder, kind, self.members(given, kind, names, name, "."))
        if kind == types.none:
            none = _address(builder, self.api, "_Py_NoneStruct")
            self.require(builder.icmp_unsigned("==", given, none), f"{name} must be None")
            return context.get_dummy_value()
        reader, read = {
            types.int64: ("PyLong_AsLongLong", _I64),
            types.float64: ("PyFloat_AsDouble", ir.DoubleType()),
            types.boolean: ("PyObject_IsTrue", _I32),
        }[kind]
        value = self.python(reader, read, given)
        is_read = cgutils.is_null(builder, self.python("PyErr_Occurred", _POINTER))
        self.require(is_read, f"{name} must be a number that fits {kind}")
        return builder.trunc(value, ir.IntType(1)) if kind == types.boolean else value

    def _array(self, given: Any, kind: Any, stored: tuple[str, ...], name: str) -> tuple[Any, Any]:
        """The array, and the code of its items' type."""
        builder, context = self.builder, self.context
        with builder.goto_entry_block():
            view = builder.alloca(_VIEW)
            builder.store(_POINTER(None), _field(builder, view, _OWNER))
        self.views.append(view)
        is_ordered = kind.layout == "C"
        flags = (
            _WITH_FORMAT | (_C_ORDER if is_ordered else _WITH_STRIDES) | _WRITABLE * kind.mutable
        )
        code = builder.call(
            _view_reader(builder.module), [self.api, given, view, _I32(flags), _I32(kind.ndim)]
        )
        is_right = cgutils.false_bit
        for each in stored:
            is_right = builder.or_(is_right, builder.icmp_signed("==", code, _I64(type_code(each))))
        wanted = "writable " * kind.mutable + "C-ordered " * is_ordered + f"{kind.ndim}-D array"
        self.require(is_right, f"{name} must be a {wanted} of {' or '.join(stored)}")

        def sizes(field: int) -> list[Any]:
            first = builder.load(_field(builder, view, field))
            return [builder.load(builder.gep(first, [_I64(axis)])) for axis in range(kind.ndim)]

        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(builder.load(_field(builder, view, _DATA)), array.data.type),
            shape=sizes(_SHAPE),
            strides=sizes(_STRIDES),
            itemsize=builder.load(_field(builder, view, _ITEM_SIZE)),
            meminfo=None,
        )
        return array._getvalue(), code


def _view_reader(module: Any) -> Any:
    """`(api, object, view, flags, axes)` fills the view, and gives its items' code or else 0."""
    if "read_view" in module.globals:
        return module.globals["read_view"]
    signature = ir.FunctionType(_I64, [_API, _POINTER, _VIEW.as_pointer(), _I32, _I32])
    function = ir.Function(module, signature, "read_view")
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, (api, given, view, flags, axes) = (
        ir.IRBuilder(function.append_basic_block()),
        function.args,
    )

    def refuse_unless(first: Any, second: Any) -> None:
        with builder.if_then(builder.icmp_signed("!=", first, second)):
            builder.ret(_I64(0))

    def is_among(letter: Any, letters: str) -> Any:
        found = cgutils.false_bit
        for each in letters:
            found = builder.or_(found, builder.icmp_signed("==", letter, _I8(ord(each))))
        return found

    refuse_unless(_call(builder, api, "PyObject_GetBuffer", _I32, given, view, flags), _I32(0))
    refuse_unless(builder.load(_field(builder, view, _AXES)), axes)
    text = builder.load(_field(builder, view, _FORMAT))
    # These prefixes all mean the processor's own byte order.
    letter = builder.load(
        builder.gep(text, [builder.zext(is_among(builder.load(text), "@=<"), _I64)])
    )
    size = builder.load(_field(builder, view, _ITEM_SIZE))
    for kind, letters in _KINDS.items():
        with builder.if_then(is_among(letter, letters)):
            builder.ret(builder.add(_I64(type_code(f"{kind}0")), size))
    builder.ret(_I64(0))
    return function


def _field(builder: Any, view: Any, index: int) -> Any:
    return builder.gep(view, [_I32(0), _I32(index)])


def _address(builder: Any, api: Any, name: str) -> Any:
    return builder.load(builder.gep(api, [_I64(PYTHON_API.index(name))]))


def _call(builder: Any, api: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        builder.bitcast(_address(builder, api, name), signature.as_pointer()), arguments
    )
