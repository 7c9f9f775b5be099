"""The fixed, seeded problems of the regression grid."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from pathlib import Path

import numpy as np
import scipy.sparse

from longaxis import PCA
from tests.support import problems

SOLVERS = ("auto", "full", "covariance_eigh", "covariance_svd", "refined", "randomized")
DTYPES = ("float32", "float64")
SHAPES = {
    "tall": (2000, 24),
    "wide": (24, 1000),
    "long": (400_000, 6),
    "square": (500, 300),
    "large": (900, 800),
    "deep": (20_000, 64),
    "broad": (64, 20_000),
}
OPTIONS = {
    "whiten": {"whiten": True},
    "scale": {"scale": True},
    "divisors": {"scale": "divisors"},
    "uncentred": {"center": False},
    "weights": {"weights": True},
    "tol=0": {"tol": 0},
    "share": {"n_components": 0.8},
    "to float32": {"dtype": "float32"},
    "small blocks": {"memory_limit": 200_000},
}
MANY_BLOCKS = {"memory_limit": 20_000}
HOST_CONTAINERS = ("fortran", "frame", "sparse", "memmap", "hdf5", "zarr", "dask")
ARRAY_CONTAINERS = ("array", "stream", "merge")


@dataclass(frozen=True)
class Case:
    data: str
    """A kind in tests.support.problems, or a condition number."""
    shape: str
    dtype: str
    solver: str = "auto"
    container: str = "array"
    count: int | None = None
    option: str = ""

    @property
    def name(self):
        parts = (self.data, self.shape, self.dtype, self.solver, self.container, self.option)
        return " ".join(filter(None, [*parts, self.count and f"k={self.count}"]))

    def runs_on(self, place):
        takes_host_data = place.name in ("numpy", "kernels", "no-kernels", "host-to-cuda")
        if self.dtype == "float16" and place.name == "strict":
            return False
        return takes_host_data or (
            self.container in ARRAY_CONTAINERS and self.shape in ("tall", "wide", "square")
        )

    def problem(self):
        """The matrix, its weights, and the estimator's parameters."""
        X, rng = _matrix(self.data, self.shape, self.dtype), np.random.default_rng(1)
        options = {"n_components": self.count, "svd_solver": self.solver}
        options |= MANY_BLOCKS if self.option == "many blocks" else OPTIONS.get(self.option, {})
        if options.get("scale") == "divisors":
            options["scale"] = rng.uniform(0.1, 10, X.shape[1])
        weights = rng.random(len(X)) if options.pop("weights", False) else None
        return X, weights, options

    def fit(self, place):
        X, weights, options = self.problem()

        def new():
            return PCA(device=place.device, **options)

        if self.container in ("stream", "merge"):
            cuts = [1, 10, len(X) // 3, 2 * len(X) // 3]
            pca, parts = new(), []
            for rows in np.split(np.arange(len(X)), sorted(cuts)):
                pca = new() if self.container == "merge" else pca
                part = None if weights is None else weights[rows]
                parts.append(pca.partial_fit(place.put(X[rows]), sample_weight=part))
            return reduce(PCA.merge, parts) if self.container == "merge" else pca
        with _contained(X, self.container, place) as given:
            return new().fit(given, sample_weight=weights)


def cases():
    both = ("tall", "wide")
    for data, shape, dtype, solver in product(("1e1", "1e3", "1e7", "1e14"), both, DTYPES, SOLVERS):
        yield Case(data, shape, dtype, solver)
    for data, shape, dtype in product(problems.KINDS, both, DTYPES):
        yield Case(data, shape, dtype)
        yield Case(data, shape, dtype, count=2)
    for data, dtype in product(("repeated_rows", "flags", "one_hot", "offset"), DTYPES):
        yield Case(data, "long", dtype, option="many blocks", count=2)
        yield Case(data, "long", dtype, "full", count=2)
    # Bytes multiply in float32 for a float64 result, which any total in float32 spoils.
    for option in ("", "many blocks"):
        yield Case("sorted", "long", "uint8", option=option)
    # Long and wide enough for 16-bit integers, where the processor has them.
    for data, shape in product(("offset", "flags", "ratings", "one_hot"), ("deep", "broad")):
        yield Case(data, shape, "float32", count=4)
    # Flat, and too large for an iteration to end by exhausting the space.
    for dtype, solver in product(DTYPES, ("auto", "randomized")):
        yield Case("gaussian", "large", dtype, solver, count=3)
    for data, dtype, solver in product(
        ("offset", "gaussian", "1e100"), DTYPES, ("auto", "randomized")
    ):
        yield Case(data, "square", dtype, solver, count=12)
    for dtype, shape in product(("uint8", "int64", "float16"), both):
        yield Case("ratings", shape, dtype)
    for option, shape, dtype, container in product(OPTIONS, both, DTYPES, ARRAY_CONTAINERS):
        if shape == "tall" or container == "array":
            yield Case("mixed_units", shape, dtype, container=container, option=option)
    containers = HOST_CONTAINERS + ARRAY_CONTAINERS[1:]
    # Each condition lies well inside one rung, so that every BLAS takes the same route.
    for container, (dtype, steep) in product(containers, zip(DTYPES, ("1e5", "1e9"), strict=True)):
        for data in ("drifting", "flags", steep):
            yield Case(data, "tall", dtype, container=container)
    for container, solver in product(HOST_CONTAINERS, SOLVERS):
        # Wide Dask data has no sample, so rounding decides how many passes find a constant column.
        data = "ratings" if container == "dask" else "flags"
        yield Case(data, "wide", "float64", solver, container, count=5, option="weights")


@cache
def _matrix(data, shape, dtype):
    size = SHAPES[shape]
    X = (
        problems.make(data, *size)
        if data in problems.KINDS
        else problems.conditioned(*size, float(data))
    )
    return X.astype(dtype)


@contextmanager
def _contained(X, container, place):
    chunks = (len(X) // 3, X.shape[1] // 2)
    if container == "array":
        yield place.put(X)
    elif container == "fortran":
        yield np.asfortranarray(X)
    elif container == "sparse":
        yield scipy.sparse.csr_array(X)
    elif container == "frame":
        import polars

        yield polars.DataFrame(X, orient="row")
    elif container == "dask":
        import dask.array

        yield dask.array.from_array(X, chunks)
    elif container == "zarr":
        import zarr

        yield zarr.create_array({}, data=X, chunks=chunks)
    else:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder) / "X.npy"
            if container == "memmap":
                np.save(path, X)
                yield np.load(path, mmap_mode="r")
                return
            import h5py

            with h5py.File(path, "w") as file:
                yield file.create_dataset("X", data=X, chunks=chunks)
