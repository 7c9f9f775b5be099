"""Seeded and real inputs, by way of the cache."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from bench.cache import cached

SPECTRA = {
    "harmonic": lambda r: np.arange(1, r + 1) ** -0.5,
    "flat": np.ones,
    "steep": lambda r: np.geomspace(1, 1e-9, r),
    "deficient": lambda r: np.arange(1, r + 1) ** -0.5 * (np.arange(r) < r // 4),
}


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
        if data.real:
            return xp.asarray(load(replace(data, on_card=False)))
        return _fill(xp.empty((data.rows, data.columns), data.dtype), data.kind, xp)
    if data.container == "frame":
        import pandas as pd

        return pd.read_parquet(cached(data, ".parquet", partial(_write_frame, data)))
    if data.container == "csr":
        return scipy.sparse.load_npz(cached(data, ".npz", partial(_write_sparse, data)))
    return np.load(cached(data, ".npy", partial(_write_dense, data)), "r" if mapped else None)


def numbers(data):
    """The input as an array or a sparse matrix, for whatever is not timed."""
    X = load(data, mapped=True)
    return X.to_numpy(float) if data.container == "frame" else X


def weights_for(X):
    return np.random.default_rng(1).integers(1, 5, X.shape[0]).astype(float)


def targets_for(X):
    noise = np.random.default_rng(2).standard_normal(len(X))
    return (X[:, 0] - X[:, -1] + noise).astype(X.dtype)


def _real(data):
    # Imported late, so that a process which is timed holds none of the loaders' libraries.
    from bench import real

    return real.read(data)


def _write_dense(data, path):
    if data.real:
        np.save(path, _real(data).astype(data.dtype))
    else:
        X = np.lib.format.open_memmap(path, "w+", data.dtype, (data.rows, data.columns))
        _fill(X, data.kind, np).flush()


def _write_frame(data, path):
    import pandas as pd

    if data.real:
        frame = _real(data)
    else:
        X = load(replace(data, dtype="int64", container="array"))
        frame = pd.DataFrame({f"x{j}": x / 8 if j % 2 else x for j, x in enumerate(X.T)})
    frame.to_parquet(path)


def _write_sparse(data, path):
    X = _real(data).astype(data.dtype) if data.real else _counts(data)
    scipy.sparse.save_npz(path, X, compressed=False)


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


def _counts(data, clusters=64):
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
        parts.append(scipy.sparse.csc_array((values, where, starts), (rows, width)).tocsr())
    return scipy.sparse.vstack(parts, "csr")[random.permutation(data.rows)]
