"""The first thing to learn from a card: does the main job run, is it right, and how fast?"""

from functools import partial
from statistics import median

import numpy as np

from bench import card, inputs
from bench.case import Data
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
            first, *later = (card.seconds(partial(pca.fit_transform, X)) for _ in range(6))
            scores = inputs.host(pca.transform(X))
            found = (
                inputs.host(pca.singular_values_),
                np.linalg.norm(scores.astype(float), axis=0),
            )
            error = float(np.abs(np.array(found) / truth - 1).max())
            yield {
                "input": f"{rows} x {width} {dtype} on the {place}",
                "first seconds": first,
                "seconds": median(later),
                "error": error,
                "route": pca.report_.reason,
            }
            assert error <= (1e-4 if dtype == "float32" else 1e-8), "the result is wrong"


if __name__ == "__main__":
    card.record(measure, "gpu-main-job")
