"""Compressed sparse matrices whose parts are device arrays."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse

from tests.cuda.double import machine
from tests.cuda.double.arrays import asarray, flushed, fresh, hidden_copy, ndarray, read


def _wait():
    machine.get_current_stream().synchronize()


class _Compressed:
    ndim = 2

    _canonical = None

    def __init__(self, arg1, shape=None, dtype=None):
        if isinstance(arg1, tuple) and len(arg1) == 3:
            # It reads both ends of the pointers.
            _wait()
        elif isinstance(arg1, tuple):
            arg1 = self._host_type(arg1, dtype=dtype)
        if scipy.sparse.issparse(arg1):
            host = self._host_type(arg1)
            arg1, shape = map(asarray, (host.data, host.indices, host.indptr)), host.shape
        self.data, self.indices, self.indptr = parts = tuple(arg1)
        self.shape = shape
        if not all(isinstance(part, ndarray) and part.ndim == 1 for part in parts):
            raise ValueError("data, indices, and indptr must be 1-D cupy arrays")
        if self.dtype.name not in ("bool", "float32", "float64"):
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    def _read(self, fetch=read):
        assert self.indices.dtype == self.indptr.dtype
        machine.now.launch(self.data, self.indices, self.indptr)
        parts = (fetch(part).copy() for part in (self.data, self.indices, self.indptr))
        return self._host_type(tuple(parts), shape=self.shape)

    @classmethod
    def _of(cls, host):
        host = cls._host_type(host)
        return cls(map(fresh, (host.data, host.indices, host.indptr)), host.shape)

    @property
    def dtype(self):
        return self.data.dtype

    @property
    def nnz(self):
        return self.data.size

    @property
    def has_canonical_format(self):
        if self._canonical is None:
            _wait()
            self._canonical = self._read().has_canonical_format
        return self._canonical

    @has_canonical_format.setter
    def has_canonical_format(self, value):
        parts = (part._values for part in (self.data, self.indices, self.indptr))
        host = self._host_type(tuple(parts), shape=self.shape)
        host.check_format()
        assert host.has_canonical_format or not value
        self._canonical = value

    @property
    def T(self):
        other = csc_array if isinstance(self, csr_array) else csr_array
        turned = other([self.data, self.indices, self.indptr], self.shape[::-1])
        turned._canonical = self._canonical
        return turned

    def get(self):
        return self._read(ndarray.get)

    def copy(self):
        return self._of(self._read())

    def astype(self, dtype):
        return self._of(self._read().astype(dtype))

    def toarray(self):
        # It sums duplicates in a copy, whatever is known of them.
        _wait()
        return fresh(self._read().toarray(), "C")

    def tocsr(self):
        return self if isinstance(self, csr_array) else csr_array._of(self._read())

    def tocoo(self, copy=False):
        return SimpleNamespace(row=fresh(self._read().tocoo().row))

    def sum_duplicates(self):
        if not self.has_canonical_format:
            host = self._read()
            host.sum_duplicates()
            vars(self).update(vars(self._of(host)), _canonical=True)

    def __getitem__(self, index):
        return self._of(self._read()[index])

    def __sub__(self, other):
        _wait()
        return csr_array._of(self._read() - other._read())

    def __matmul__(self, other):
        assert not issparse(other), "CuPy's sparse times sparse can give zeros with no error"
        # As in CuPy, a product changes a matrix that is not canonical.
        self.sum_duplicates()
        host, dense = self._read(), read(other)
        dtype = np.result_type(host.dtype, dense.dtype)
        if not dense.flags.f_contiguous or dense.dtype != dtype:
            hidden_copy(dense, dtype)
        product = fresh(host @ (dense if dense.dtype == dtype else flushed(dense)), "F")
        machine.now.launch(dense, product, flops=2 * self.nnz * dense[:1].size)
        return product


class csr_array(_Compressed):
    format = "csr"
    _host_type = scipy.sparse.csr_array


class csc_array(_Compressed):
    format = "csc"
    _host_type = scipy.sparse.csc_array


def issparse(x):
    return isinstance(x, _Compressed)
