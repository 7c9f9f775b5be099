"""Rows with planted outliers, and how well a fit withstands them."""

import numpy as np

from longaxis import PCA

KINDS = ("shifted", "point", "tilting", "in line", "swollen", "clusters", "scattered")


def normal_rows(rows, width, count, rng):
    """`count` components with deviations from 4 to 2, over noise that is smaller in wide rows."""
    axes = np.linalg.qr(rng.standard_normal((width, count)))[0]
    X = rng.normal(0, 0.5 if width < 100 else 0.25, (rows, width))
    X += rng.normal(0, np.linspace(4, 2, count), (rows, count)) @ axes.T
    return X


def planted(X, count, kind, share, distance, rng):
    """X with some rows replaced, and which. `distance` is in deviations of the last component."""
    pca, (rows, width) = PCA(count).fit(X), X.shape
    chosen = rng.permutation(rows) < int(share * rows)
    centred, axes = X[chosen] - pca.mean_, pca.components_
    first, last = np.sqrt(pca.explained_variance_[[0, -1]])
    away = rng.standard_normal((5, width))
    away -= away @ axes.T @ axes
    away *= distance * last / np.linalg.norm(away, axis=1, keepdims=True)
    noise = rng.normal(0, distance * last / min(width, 10) ** 0.5, centred.shape)
    outliers = {
        "shifted": centred + away[0],
        "point": 0.05 * centred + away[0],
        "tilting": 0.5 * centred + 0.7 * away[0] + 2 * first * axes[0],
        "in line": centred + 2 * distance * last * axes[-1],
        "swollen": distance * centred,
        "clusters": 0.3 * centred + 2 * away[np.arange(len(centred)) % 5],
        "scattered": centred + noise,
    }
    X = X.copy()
    X[chosen] = pca.mean_ + outliers[kind]
    return X, chosen


def covariance(pca):
    return pca.loadings_.T @ pca.loadings_


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def flagged(pca, X):
    """The rows that a robust fit left out, or that pass a limit at rrcov's level of 2.5%."""
    limits = pca.control_limits(0.025)
    is_far = pca.hotelling_t2(X) > limits.hotelling_t2
    is_far |= pca.reconstruction_error(X) > limits.reconstruction_error
    return np.union1d(np.flatnonzero(is_far), pca.report_.outliers)


def false_alarms(shape, fits, robust, share):
    """The shares of new normal rows beyond each 1% limit, and of fits that kept every row."""
    (rows, width), results = shape, []
    for seed in range(fits):
        rng = np.random.default_rng(seed)
        X, new = np.split(normal_rows(rows + 1000, width, 2, rng), [rows])
        pca = PCA(2, robust=robust).fit(planted(X, 2, "shifted", share, 10, rng)[0])
        t2, residual = pca.control_limits(0.01)
        rates = (
            np.mean(pca.hotelling_t2(new) > t2),
            np.mean(pca.reconstruction_error(new) > residual),
        )
        results.append([*rates, not np.size(pca.report_.outliers)])
    return np.mean(results, axis=0)
