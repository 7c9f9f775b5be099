"""Device arrays: NumPy underneath, which nothing reaches without an explicit copy."""

import operator
import sys
from types import SimpleNamespace

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.machine import Allocation, Device, get_current_stream

_SMALLEST_NORMAL = np.finfo(np.float32).tiny


def fresh(values, order="K", copy=True):
    """A new array. As the pool may have just taken its memory back, this counts as a write."""
    values = np.array(values, order=order, copy=copy)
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


def flushed(values):
    """CuPy compiles with -ftz=true, so float32 subnormals go into and out of arithmetic as 0."""
    if isinstance(values, list | tuple):
        return type(values)(map(flushed, values))
    if getattr(values, "dtype", None) != np.float32:
        return values
    tiny = np.abs(values) < _SMALLEST_NORMAL
    return np.where(tiny, values * 0, values) if np.any(values, where=tiny) else values


def _arrays(things):
    for thing in things:
        if isinstance(thing, list | tuple):
            yield from _arrays(thing)
        elif isinstance(thing, ndarray):
            yield thing


def kernel(function, order="C", *, computes=True, launches=1):
    """A NumPy function as one that reads device arrays and gives new ones."""
    rounded = flushed if computes else lambda values: values

    def run(*operands, **options):
        with np.errstate(all="ignore"):
            result = function(*rounded(read(operands)), **{k: read(v) for k, v in options.items()})
            is_tuple = isinstance(result, tuple)
            parts = [fresh(rounded(part), order) for part in (result if is_tuple else [result])]
        machine.now.launch(*_arrays([operands, parts]), launches=launches)
        return tuple(parts) if is_tuple else parts[0]

    return run


def mover(function, order="C"):
    """A kernel that only moves entries, and so keeps their bits."""
    return kernel(function, order, computes=False)


def concatenate(parts, **options):
    """At worst, a copy for each part."""
    return kernel(np.concatenate, computes=False, launches=len(parts))(parts, **options)


def reduction(function):
    """CUB takes a contiguous axis, in two launches. Else there is a thread block for 32 results."""

    def run(array, axis=None, **options):
        flags, last = array.flags, array.ndim - 1
        is_cub = flags.forc if axis is None else flags.c_contiguous and axis in (last, -1)
        is_cub |= flags.f_contiguous and axis == 0
        if machine.now.dry and axis == 0:
            machine.now.launch(array[1:], launches=0)
            array = array[:1]
        result = kernel(function, launches=1 + is_cub)(array, axis=axis, **options)
        if not is_cub:
            blocks = max(1, -(-result.size // 32))
            machine.now.crowding = max(machine.now.crowding, array.size // blocks)
        return result

    return run


def hidden_copy(values, dtype=None):
    """The memory for a copy that CuPy makes unasked."""
    nbytes = values.size * np.dtype(dtype or values.dtype).itemsize
    machine.now.work.update(bytes=values.nbytes + nbytes, launches=1)
    return Allocation(nbytes)


def viewer(function):
    """A NumPy function that gives a view, which takes no kernel, unless it has to copy."""

    def run(array, *arguments, **options):
        result = function(array._values, *arguments, **options)
        if result.size == 0 or np.may_share_memory(result, array._values):
            return ndarray(result, array._memory)
        machine.now.launch(read(array), result)
        return fresh(result, "C")

    return run


def factors(a, b):
    """What a product reads. In a square, both are the same memory."""
    return (a,) if a.__array_interface__ == b.T.__array_interface__ else (a, b)


def matmul(a, b):
    left, right = read(a), read(b)
    stacked = max(left.ndim, right.ndim) > 2
    dtype = np.result_type(left, right)
    # CuPy copies what cuBLAS cannot read, and for a stack all that is not in C order.
    copies = [
        hidden_copy(x, dtype)
        for x in (left, right)
        if x.dtype != dtype or not (x.flags.c_contiguous or (x.flags.f_contiguous and not stacked))
    ]
    if machine.now.tf32 and dtype == np.float32 and not stacked:
        left, right = (_ten_bits(x) for x in (left, right))
    if machine.now.dry:
        product = empty((*left.shape[:-1], right.shape[-1]), dtype)
    else:
        # The cast to a common type is a kernel of CuPy's. cuBLAS keeps subnormals.
        left, right = (x if x.dtype == dtype else flushed(x) for x in (left, right))
        with np.errstate(all="ignore"):
            product = fresh(left @ right, "C")
    machine.now.launch(*factors(left, right), product, flops=2 * product.size * left.shape[-1])
    copies.clear()
    return product


def _ten_bits(values):
    return ((values.astype(np.float32).view(np.int32) + 2**12) & -(2**13)).view(np.float32)


class ndarray:
    # The benchmark knows an array on a card by the start of this. Dask goes by all of it.
    __module__ = "cupy_double"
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

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray | np.ndarray) for part in parts):
            return mover(operator.getitem)(self, index)
        if not any(part is ... for part in parts):
            parts = (*parts, ...)
        return ndarray(self._values[parts], self._memory)

    def __setitem__(self, index, value):
        target, index, value = self._touch(writes=True), read(index), read(value)
        is_cast = getattr(value, "dtype", self.dtype) != self.dtype
        target[index] = flushed(flushed(value).astype(self.dtype)) if is_cast else value
        machine.now.launch(np.asarray(value), target[index])

    __matmul__ = matmul
    reshape = viewer(np.ndarray.reshape)
    view = viewer(np.ndarray.view)
    diagonal = viewer(np.ndarray.diagonal)
    copy = mover(np.copy)
    round = kernel(np.round)
    clip = kernel(np.clip)
    all = reduction(np.all)
    sum = reduction(np.sum)
    mean = reduction(np.mean)
    min = reduction(np.min)
    max = reduction(np.max)
    T = property(viewer(np.transpose))

    @property
    def data(self):
        """An address would lose what the checks need, so the array stands for its own."""
        return SimpleNamespace(ptr=self)

    @property
    def device(self):
        return Device(self._memory.index)

    def astype(self, dtype, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return kernel(np.ndarray.astype, "K", computes=self.dtype != dtype)(self, dtype)

    def get(self, order="C"):
        stream = get_current_stream()
        with self.device:
            values = self._touch(writes=False, stream=stream).copy(order)
            if not self.flags.forc:
                hidden_copy(values)
        machine.now.launch(values)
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
            values = self._touch(writes=True)
            values[...] = flushed(function(flushed(values), flushed(read(other))))
        machine.now.launch(*_arrays([self, self, other]))
        return self

    return run


for _name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags", "strides"):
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


def empty(shape, dtype=float, order="C"):
    """Full of NaN, so that reading it shows. In a dry run its pages are never touched."""
    values = np.zeros(shape, dtype, order)
    if not machine.now.dry:
        values.reshape(-1, order=order).view(np.uint8)[:] = 255
    return fresh(values, copy=False)


def ascontiguousarray(a):
    return a if a.flags.c_contiguous else a.copy()


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        if a.device != Device():
            raise machine.RaceError("a copy between cards does not wait for the source's work")
        return a.astype(dtype or a.dtype, copy=False)
    values = np.asarray(a, dtype)
    machine.now.uploaded += values.nbytes
    machine.now.launch(values)
    return fresh(values.astype(values.dtype.newbyteorder("=")), "A")
