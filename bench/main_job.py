"""The first thing to learn from a card: does the main job run, is it right, and how fast?"""

from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from bench import card, first_call, inputs
from bench.case import GPU, Case, Data
from longaxis import PCA


def measure(quick):
    """PCA(50).fit_transform on a generated input of Fashion-MNIST's shape."""
    rows, width, count = (5000, 40, 5) if quick else (70_000, 784, 50)
    pixels = inputs.load(Data(rows, width, "uint8", on_card=True))
    centred = pixels.get() - pixels.get().mean(axis=0)
    truth = np.sqrt(np.linalg.eigvalsh(centred.T @ centred)[::-1][:count])
    for dtype in ("float32", "uint8", "float64"):
        on_card = pixels.astype(dtype)
        for place, X in (("card", on_card), ("host", on_card.get())):
            pca = PCA(count, device="cuda")
            _, *later = (card.seconds(partial(pca.fit_transform, X)) for _ in range(10))
            scores = inputs.host(pca.transform(X))
            found = (
                inputs.host(pca.singular_values_),
                np.linalg.norm(scores.astype(float), axis=0),
            )
            error = float(np.abs(np.array(found) / truth - 1).max())
            yield {
                "input": f"{rows} x {width} {dtype} on the {place}",
                "seconds": median(later),
                "error": error,
                "route": pca.report_.reason,
            }
            assert error <= (1e-4 if dtype == "float32" else 1e-8), "the result is wrong"
    case = Case(Data(rows, width, on_card=True), count, "fit_transform", "card")
    for name in ("longaxis" + GPU, "cuML or its recipe" + GPU):
        # CuPy keeps what it has compiled on disk, so only a user's very first call compiles.
        with TemporaryDirectory() as cache:
            cold, warm = (first_call.seconds(name, case, 60, CUPY_CACHE_DIR=cache) for _ in "12")
        yield {"first call of a process": name, "compiling": cold, "compiled before": warm}


if __name__ == "__main__":
    card.record(measure, "gpu-main-job")
