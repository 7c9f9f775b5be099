"""Where only a card can choose between two ways, the time of both."""

from functools import partial
from unittest.mock import patch

import numpy as np

from bench import card, inputs
from longaxis import PCA
from longaxis.backends.cpu import NUMPY
from longaxis.backends.cuda import CudaBackend
from longaxis.runners.cuda import CudaRunner

GRAM, KRYLOV = "covariance_eigh", "randomized"
SYRK = CudaBackend, "syrk_width", {"gemm": 2**31, "syrk": 0}
FLOAT64 = CudaBackend, "fast_ratio", {"float32 slabs": 0, "float64 long sums": 2**31}
INTEGERS = CudaBackend, "rounds_to_integers", {"floats": False, "integers": True}
PURIFY = CudaBackend, "purifies", {"eigensolver": False, "projector": True}
SMALL = CudaBackend, "host_width", {"on the card": 0, "on the host": 256}
RESIDENT = CudaRunner, "resident_factor", {"256 MiB blocks": 1, "1 GiB blocks": 4}
STAGED = CudaRunner, "block_bytes", {"64 MiB blocks": 2**26, "256 MiB blocks": 2**28}
CHOICES = [
    *((SYRK, 2**28 // width, width, "float32", GRAM) for width in (128, 512, 784, 1024, 2048)),
    *((FLOAT64, 2**28 // width, width, "float32", GRAM) for width in (16, 128, 784)),
    *((INTEGERS, 2**28 // width, width, "float32", "auto") for width in (16, 128, 784)),
    (INTEGERS, 70_000, 784, "uint8", "auto"),
    *((PURIFY, 10 * width, width, "float32", GRAM) for width in (384, 784, 2048)),
    (SMALL, 50_000, 4096, "float32", KRYLOV),
    (RESIDENT, 200_000, 4096, "float32", KRYLOV),
    (STAGED, 2**21, 128, "float32", GRAM),
]


def _best(call):
    return min(card.seconds(call) for _ in range(3))


def _input(rows, width, dtype):
    cupy = inputs.array_module(True)
    X = cupy.random.default_rng(0).random((rows, width), dtype=np.float32)
    X *= cupy.asarray(255 / np.sqrt(np.arange(1, width + 1)), dtype=np.float32)
    return X.astype(dtype, copy=False)


def measure(quick):
    """Whole fits with each setting, and then the eigenproblem alone on the host and on the card."""
    for choice, rows, width, dtype, solver in CHOICES:
        (owner, setting, ways), shape = choice, (4200, 24) if quick else (rows, width)
        X, pca = _input(*shape, dtype), PCA(10, svd_solver=solver, device="cuda")
        fit = partial(pca.fit, X.get() if choice is STAGED else X)
        row = {"setting": setting, "now": getattr(owner, setting), "input": f"{shape} {dtype}"}
        for way, value in ways.items():
            # Only long sums can use syrk.
            ratio = 2**31 if choice is SYRK else CudaBackend.fast_ratio
            with (
                patch.object(CudaBackend, "fast_ratio", ratio),
                patch.object(owner, setting, value),
            ):
                row[way] = _best(fit)
        yield row
    for width in (24,) if quick else (128, 256, 784):
        X = _input(4 * width, width, "float64")
        row = {"input": f"eigenproblem of size {width}"}
        for backend in (CudaBackend(None), NUMPY):
            row[backend.name] = _best(partial(backend.eigh, backend.asarray(X.T @ X)))
        yield row


if __name__ == "__main__":
    card.record(measure, "gpu-choices")
