"""fit_stack, beside a batched numpy.linalg.svd, a batched eigh of covariances, and a loop of fits.

python -m bench.stacks

The peers' times include centring. The error is the worst of any singular value, as a multiple of
what the contract allows, so one above 1 misses it. The loop is timed on at most 200 matrices.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial import KDTree
from sklearn.datasets import load_sample_image

from bench.real.packages import UnavailableError, r_table, weight
from bench.timing import timed
from longaxis import PCA, fit_stack

LOOPED = 200


def generated(count, rows, width, dtype):
    """Variances that fall as 1/i, about means as large as the deviations."""
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.standard_normal((width, width)))[0]
    mixing *= np.arange(1, width + 1)[:, None] ** -0.5
    stack = random.standard_normal((count, rows, width), dtype) @ mixing.astype(dtype)
    stack += random.standard_normal((count, 1, width), dtype)
    return stack


def colours():
    """The 30 nearest colours of each pixel in scikit-learn's photograph of a flower."""
    points = load_sample_image("flower.jpg").reshape(-1, 3).astype("float32")
    return points[KDTree(points).query(points, 30)[1]]


def windows():
    """Windows of 250 days of the closing prices of four European stock indices."""
    prices = r_table("datasets", "EuStockMarkets").to_numpy(float)
    return sliding_window_view(prices, 250, axis=0).swapaxes(1, 2)


def heads():
    """The queries, keys and values of each attention head of GPT-2."""
    layers = [weight("openai-community/gpt2", f"h.{i}.attn.c_attn.weight") for i in range(12)]
    return np.stack(layers).reshape(12, 768, 36, 64).swapaxes(1, 2).reshape(-1, 768, 64)


REAL = {"Neighbouring colours": colours, "Rolling windows": windows, "GPT-2's heads": heads}
GENERATED = [
    (1_000_000, 30, 3, "float32", None),
    (100, 30, 3, "float32", None),
    (100_000, 20, 8, "float64", None),
    (2000, 16, 256, "float32", 4),
    (64, 2048, 256, "float32", 16),
    (4, 100_000, 384, "float32", 32),
]


def centred(stack):
    return stack - stack.mean(axis=1, keepdims=True)


def by_svd(stack):
    return np.linalg.svd(centred(stack), full_matrices=False)[1]


def by_eigh(stack):
    rows = centred(stack)
    rows = rows if rows.shape[1] >= rows.shape[2] else rows.mT
    return np.sqrt(np.maximum(np.linalg.eigh(rows.mT @ rows)[0][:, ::-1], 0))


def by_loop(stack, count):
    return np.array([PCA(count).fit(matrix).singular_values_ for matrix in stack])


def compare(name, stack, count=None):
    truth = np.linalg.svd(centred(centred(stack.astype(float))), compute_uv=False)
    tol, eps = (1e-4, 2.0**-23) if stack.dtype == "float32" else (1e-8, 2.0**-52)
    floor = max(50 * eps, 5 * np.sqrt(truth.shape[1]) * 2.0**-52)
    allowed = (tol * truth + floor * truth[:, :1] + 1e-300)[:, :count]
    contenders = {
        "fit_stack": lambda: fit_stack(stack, count).singular_values,
        "svd": partial(by_svd, stack),
        "eigh": partial(by_eigh, stack),
        "loop": partial(by_loop, stack[:LOOPED], count),
    }
    print(f"{name}: {' x '.join(map(str, stack.shape))} {stack.dtype}, {count or 'all'} components")
    own = None
    for contender, call in contenders.items():
        seconds, values = timed(call)
        seconds, done = seconds * len(stack) / len(values), slice(len(values))
        error = (np.abs(values[:, :count] - truth[done, :count]) / allowed[done]).max()
        own = own or seconds
        print(f"  {contender:<10}{seconds:10.4f} s {seconds / own:8.2f}x   error {error:.1g}")


def with_padding():
    stack = generated(1_000_000, 30, 3, "float32")
    weights = np.arange(30) < np.random.default_rng(0).integers(8, 31, (len(stack), 1))
    stack[~weights] = np.nan
    print("Padded: 1000000 x 30 x 3 float32, with 8 to 30 rows that count")
    for scale in (False, True):
        seconds, _ = timed(partial(fit_stack, stack, sample_weight=weights, scale=scale))
        print(f"  scale={scale!s:<6}{seconds:8.4f} s")


def main():
    for name, load in REAL.items():
        try:
            compare(name, load())
        except UnavailableError as reason:
            print(f"{name}: {reason}")
    for *shape, dtype, count in GENERATED:
        compare("Generated", generated(*shape, dtype), count)
    with_padding()


if __name__ == "__main__":
    main()
