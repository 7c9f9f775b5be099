"""Device arrays: NumPy underneath, which nothing reaches without an explicit copy."""

import operator
import sys

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.machine import Allocation, Device, get_current_stream


def fresh(values, order="K"):
    """A new array. As the pool may have just taken its memory back, this counts as a write."""
    values = np.array(values, order=order)
    numeric = values.dtype.kind in "biuf" or values.dtype.name == "bfloat16"
    if not numeric or values.itemsize > 8 or not values.dtype.isnative:
        raise ValueError(f"Unsupported dtype {values.dtype}")
    array = ndarray(values, Allocation(values.nbytes))
    array._touch(writes=True)
    return array


def read(operand):
    """The values behind an operand of a kernel."""
    if isinstance(operand, ndarray):
        return operand._touch(writes=False)
    if isinstance(operand, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(operand, list | tuple):
        return type(operand)(map(read, operand))
    return operand


def kernel(function, order="C"):
    """A NumPy function as one that reads device arrays and gives new ones."""

    def run(*operands, **options):
        with np.errstate(all="ignore"):
            result = function(*read(operands), **{k: read(v) for k, v in options.items()})
        if isinstance(result, tuple):
            return tuple(fresh(part, order) for part in result)
        return fresh(result, order)

    return run


def viewer(function):
    """A NumPy function that gives a view, which takes no kernel, unless it has to copy."""

    def run(array, *arguments, **options):
        result = function(array._values, *arguments, **options)
        if result.size == 0 or np.may_share_memory(result, array._values):
            return ndarray(result, array._memory)
        read(array)
        return fresh(result, "C")

    return run


def matmul(a, b):
    left, right = read(a), read(b)
    stacked = max(left.ndim, right.ndim) > 2
    dtype = np.result_type(left, right)
    # CuPy copies what cuBLAS cannot read, and for a stack all that is not in C order.
    copies = [
        Allocation(x.size * dtype.itemsize)
        for x in (left, right)
        if x.dtype != dtype or not (x.flags.c_contiguous or (x.flags.f_contiguous and not stacked))
    ]
    if machine.now.tf32 and dtype == np.float32 and not stacked:
        left, right = (_ten_bits(x) for x in (left, right))
    with np.errstate(all="ignore"):
        product = fresh(left @ right, "C")
    copies.clear()
    return product


def _ten_bits(values):
    return ((values.astype(np.float32).view(np.int32) + 2**12) & -(2**13)).view(np.float32)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, memory):
        self._values, self._memory = values, memory

    def _touch(self, *, writes, stream=None):
        self._memory.access(self._values, (stream or get_current_stream())._queue(), writes=writes)
        return self._values

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, function, types, arguments, options):
        own = getattr(sys.modules["cupy"], function.__name__, None)
        return NotImplemented if own is None else own(*arguments, **options)

    def __dlpack__(self, **options):
        raise BufferError("no other library can read the double's memory")

    def __reduce__(self):
        raise TypeError("a pickle of a CuPy object would need CuPy to load")

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray | np.ndarray) for part in parts):
            return kernel(operator.getitem)(self, index)
        if not any(part is ... for part in parts):
            parts = (*parts, ...)
        return ndarray(self._values[parts], self._memory)

    def __setitem__(self, index, value):
        self._touch(writes=True)[read(index)] = read(value)

    __matmul__ = matmul
    reshape = viewer(np.ndarray.reshape)
    view = viewer(np.ndarray.view)
    copy = kernel(np.copy)
    T = property(viewer(np.transpose))

    @property
    def device(self):
        return Device(self._memory.index)

    def astype(self, dtype, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return kernel(np.ndarray.astype, "K")(self, dtype)

    def get(self, order="C"):
        stream = get_current_stream()
        with self.device:
            values = self._touch(writes=False, stream=stream).copy(order)
        stream.synchronize()
        machine.now.downloaded += values.nbytes
        return values

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("set takes a NumPy array of the same dtype")
        if arr.shape != self.shape:
            raise ValueError("Shape mismatch")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        assert isinstance(arr, Pinned), "a copy from ordinary memory overlaps nothing"
        assert arr.flags.c_contiguous == self.flags.c_contiguous, "CuPy would send a temporary"
        stream = stream or get_current_stream()
        self._touch(writes=True, stream=stream)[...] = arr
        machine.now.send(arr, stream)


def _in_place(function):
    def run(self, other):
        with np.errstate(all="ignore"):
            function(self._touch(writes=True), read(other))
        return self

    return run


for _name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"):
    setattr(ndarray, f"__{_name}__", kernel(getattr(np.ndarray, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "lshift"):
    setattr(ndarray, f"__{_name}__", kernel(getattr(np.ndarray, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", kernel(getattr(np.ndarray, f"__r{_name}__")))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(np.ndarray, f"__i{_name}__")))


class Pinned(np.ndarray):
    pass


def empty_pinned(shape, dtype=float):
    machine.now.pinned_buffers += 1
    return np.empty(shape, dtype).view(Pinned)


def empty(shape, dtype=float):
    """Full of NaN, so that reading it shows."""
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 255
    return fresh(values)


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if a.device != Device():
            raise machine.RaceError("a copy between cards does not wait for the source's work")
        return a.astype(dtype or a.dtype, copy=False)
    values = np.asarray(a, dtype)
    machine.now.uploaded += values.nbytes
    return fresh(values.astype(values.dtype.newbyteorder("=")), "A")
