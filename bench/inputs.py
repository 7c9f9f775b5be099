"""Seeded inputs, and the two real ones."""

import gzip
import os
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from bench.cache import cached

SPECTRA = {
    "harmonic": lambda r: np.arange(1, r + 1) ** -0.5,
    "flat": np.ones,
    "steep": lambda r: np.geomspace(1, 1e-9, r),
    "deficient": lambda r: np.arange(1, r + 1) ** -0.5 * (np.arange(r) < r // 4),
}


class UnavailableError(Exception):
    """A real data set is not on this machine."""


def array_module(on_card):
    if not on_card:
        return np
    import cupy

    return cupy


def host(array):
    return array.get() if type(array).__module__.startswith("cupy") else np.asarray(array)


def blocks(X):
    step = max(2**23 // X.shape[1], 2048)
    return [slice(start, start + step) for start in range(0, X.shape[0], step)]


def load(data, mapped=False):
    if data.on_card:
        xp = array_module(True)
        return _fill(xp.empty((data.rows, data.columns), data.dtype), data.kind, xp)
    if data.kind == "sparse":
        return scipy.sparse.load_npz(cached(data, ".npz", partial(_write_sparse, data)))
    return np.load(cached(data, ".npy", partial(_write_dense, data)), "r" if mapped else None)


def weights_for(X):
    return np.random.default_rng(1).integers(1, 5, X.shape[0]).astype(float)


def targets_for(X):
    noise = np.random.default_rng(2).standard_normal(len(X))
    return (X[:, 0] - X[:, -1] + noise).astype(X.dtype)


def _write_dense(data, path):
    if data.kind in SPECTRA:
        X = np.lib.format.open_memmap(path, "w+", data.dtype, (data.rows, data.columns))
        _fill(X, data.kind, np).flush()
    else:
        np.save(path, {"fashion": _fashion, "gpt2": _gpt2}[data.kind]().astype(data.dtype))


def _fill(X, kind, xp):
    """The spectrum in a random rotation, plus column offsets as large as the deviations."""
    random, wide = xp.random.default_rng(0), X.shape[0] < X.shape[1]
    tall = X.T if wide else X
    size, work = tall.shape[1], np.float64 if X.dtype == np.float64 else np.float32
    deviations = SPECTRA[kind](size)
    mixing = xp.linalg.qr(random.standard_normal((size, size), dtype=work))[0]
    mixing *= xp.asarray(deviations / np.sqrt(np.mean(deviations**2)), dtype=work)[:, None]
    offsets = random.standard_normal(X.shape[1], dtype=work)
    for rows in blocks(tall):
        block = random.standard_normal(tall[rows].shape, dtype=work) @ mixing
        block += offsets[rows, None] if wide else offsets
        tall[rows] = block if X.dtype.kind == "f" else (128 + 24 * block).round().clip(0, 255)
    return X


def _write_sparse(data, path, clusters=64):
    """Counts as in text: columns of skewed popularity, and groups of rows with their favourites."""
    random, width = np.random.default_rng(0), data.columns
    popularity = random.permutation(np.arange(10, width + 10) ** -0.8)
    shares = np.arange(1, clusters + 1) ** -0.5
    parts = []
    for rows in random.multinomial(data.rows, shares / shares.sum()):
        chance = popularity * np.where(random.random(width) < 0.05, 10, 1)
        for _ in range(20):
            chance = np.minimum(chance * (data.density / chance.mean()), 0.9)
        counts = random.binomial(rows, chance)
        where = np.concatenate([random.choice(rows, count, replace=False) for count in counts])
        values = random.geometric(0.5, len(where)).astype(data.dtype)
        starts = np.append(0, np.cumsum(counts))
        parts.append(scipy.sparse.csc_matrix((values, where, starts), (rows, width)).tocsr())
    X = scipy.sparse.vstack(parts, "csr")[random.permutation(data.rows)]
    scipy.sparse.save_npz(path, X, compressed=False)


def _fashion():
    folder = os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist")
    path = Path(folder, "train-images-idx3-ubyte.gz")
    if not path.exists():
        raise UnavailableError(
            f"Install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR to the folder "
            f"that holds {path.name}."
        )
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784)


def _gpt2():
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    except Exception as error:
        raise UnavailableError(
            f"GPT-2 needs the bench extra and a download ({type(error).__name__})."
        ) from error
    with safe_open(path, "numpy") as file:
        return file.get_tensor("wte.weight")
