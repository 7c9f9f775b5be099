"""Compressed sparse matrices whose parts are device arrays."""

from types import SimpleNamespace

import scipy.sparse

from tests.cuda.double.arrays import asarray, fresh, ndarray, read


class _Compressed:
    ndim = 2

    def __init__(self, arg1, shape=None):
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
        return self._read().has_canonical_format

    @property
    def T(self):
        other = csc_matrix if isinstance(self, csr_matrix) else csr_matrix
        return other((self.data, self.indices, self.indptr), self.shape[::-1])

    def get(self):
        return self._read(ndarray.get)

    def copy(self):
        return self._of(self._read())

    def astype(self, dtype):
        return self._of(self._read().astype(dtype))

    def toarray(self):
        return fresh(self._read().toarray(), "C")

    def tocsr(self):
        return self if isinstance(self, csr_matrix) else csr_matrix._of(self._read())

    def tocoo(self, copy=False):
        return SimpleNamespace(row=fresh(self._read().tocoo().row))

    def sum_duplicates(self):
        host = self._read()
        if not host.has_canonical_format:
            host.sum_duplicates()
            vars(self).update(vars(self._of(host)))

    def __sub__(self, other):
        return csr_matrix._of(self._read() - other._read())

    def __matmul__(self, other):
        assert not issparse(other), "CuPy's sparse times sparse can give zeros with no error"
        # As in CuPy, a product changes a matrix that is not canonical.
        self.sum_duplicates()
        return fresh(self._read() @ read(other), "F")


class csr_matrix(_Compressed):
    format = "csr"
    _host_type = scipy.sparse.csr_matrix


class csc_matrix(_Compressed):
    format = "csc"
    _host_type = scipy.sparse.csc_matrix


def issparse(x):
    return isinstance(x, _Compressed)
