"""PCA.intervals: its time beside a loop of scikit-learn fits, and how often it covers the truth.

python -m bench.intervals            # the times
python -m bench.intervals coverage   # a few minutes

The loop is timed on 20 resamples, and only fits them. For coverage, a large table is the
population, and its own PCA is the truth. Each figure is over three components of 200 samples.
"""

import sys

import numpy as np
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale as standardise

from bench.real.packages import r_table
from bench.timing import timed
from longaxis import PCA

RESAMPLES, LOOPED, SAMPLES = 1000, 20, 200


def numbers(package, item):
    return r_table(package, item).select_dtypes("number").dropna().to_numpy(float)


def generated(rows, variances, freedom=None):
    """Normal rows, or those of Student's t with so many degrees of freedom."""
    random, width = np.random.default_rng(0), len(variances)
    X = random.standard_normal((rows, width)) * np.sqrt(variances)
    if freedom:
        X /= np.sqrt(random.chisquare(freedom, (rows, 1)) / freedom)
    return X @ np.linalg.qr(random.standard_normal((width, width)))[0]


def falling(rows, width):
    return generated(rows, 1 / np.arange(1, width + 1))


def by_loop(X, count, scale):
    random = np.random.default_rng(0)
    for _ in range(LOOPED):
        rows = X[random.integers(len(X), size=len(X))]
        decomposition.PCA(count).fit(standardise(rows) if scale else rows)


def times():
    cases = {
        "mtcars": (numbers("datasets", "mtcars"), 3, True),
        "Personality survey": (numbers("psych", "bfi")[:, :25], 5, True),
        "Digits": (load_digits().data, 5, False),
        "Diamonds": (numbers("ggplot2", "diamonds"), 3, True),
        "Tall": (falling(100_000, 50), 5, False),
        "Many columns": (falling(5000, 200), 5, False),
        "Wide": (falling(100, 2000), 5, False),
        "Wide and scaled": (falling(100, 2000), 5, True),
    }
    for name, (X, count, scale) in cases.items():
        pca = PCA(count, scale=scale).fit(X)
        own = timed(lambda pca=pca, X=X: pca.intervals(X, n_resamples=RESAMPLES))[0]
        loop = timed(lambda case=(X, count, scale): by_loop(*case))[0] * RESAMPLES / LOOPED
        print(f"{name:<20}{X.shape!s:<14}{own:8.3f} s, loop {loop:7.2f} s {loop / own:7.1f}x")


def covered(population, rows, scale, samples=SAMPLES, **options):
    """The share of the intervals for variances, loadings and angles that hold the truth."""
    random, truth = np.random.default_rng(0), PCA(3, scale=scale).fit(population)
    hits = []
    for seed in range(samples):
        X = population[random.integers(len(population), size=rows)]
        pca = PCA(3, scale=scale).fit(X)
        found = pca.intervals(X, random_state=seed, **options)
        cosines = np.sum(pca.components_ * truth.components_, axis=1)
        loadings = truth.loadings_ * np.sign(cosines)[:, None]
        pairs = ((found.explained_variance, truth.explained_variance_), (found.loadings, loadings))
        is_near = np.abs(cosines) >= np.cos(np.radians(found.angle))
        inside = [((low <= true) & (true <= high)).mean() for (low, high), true in pairs]
        hits.append([*inside, is_near.mean()])
    return np.mean(hits, axis=0)


def coverage():
    halving, tall = [8, 4, 2, 1, 0.5, 0.25], (40, 300, 3000)
    diamonds = numbers("ggplot2", "diamonds")
    populations = {
        "Normal": (generated(100_000, halving), False, tall),
        "Normal, close variances": (generated(100_000, [4, 3.5, 2, 1, 1, 1]), False, tall),
        "Student's t, 5 degrees": (generated(100_000, halving, 5), False, tall),
        "Earthquakes": (numbers("datasets", "quakes"), False, tall),
        "Personality survey": (numbers("psych", "bfi")[:, :25], True, tall),
        "Diamonds": (diamonds, True, tall),
        "Diamonds under 20 mm": (diamonds[diamonds[:, -3:].max(axis=1) < 20], True, tall),
        "Digits": (load_digits().data, False, (40, 300)),
        "Wide": (generated(20_000, [100, 40, 15] + [1] * 297), False, (40,)),
    }
    print("Of variances, loadings and angles, in %, at a level of 95%")
    for name, (population, scale, sizes) in populations.items():
        shares = {rows: 100 * covered(population, rows, scale) for rows in sizes}
        cells = (f"{n} rows: {v:.0f}, {w:.0f}, {a:.0f}" for n, (v, w, a) in shares.items())
        print(f"{name:<26}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    coverage() if sys.argv[1:] == ["coverage"] else times()
