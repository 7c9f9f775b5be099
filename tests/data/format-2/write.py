"""How the files beside this one were made. Never run it once format 2 has been released.

Each model is there as a model file and as a pickle. answers.npz has the results that they gave.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from longaxis import PCA

HERE = Path(__file__).parent
MAP = "components_ mean_ scale_ explained_variance_ n_features_in_ transform"
OTHERS = """explained_variance_ratio_ singular_values_ noise_variance_ loadings_ rank_ n_samples_
    hotelling_t2 reconstruction_error score_samples"""


def models():
    """Each model's name, the model, and the rows that it has seen."""
    rng = np.random.default_rng(0)

    def rows(count, width, condition=10):
        turn = np.linalg.qr(rng.standard_normal((width, width)))[0]
        return rng.standard_normal((count, width)) * np.geomspace(1, 1 / condition, width) @ turn

    X = rows(30, 5) + 3
    yield "tall", PCA(2).fit(X), X
    X = rows(30, 5, 1e4).astype("float32")
    yield "whitened", PCA(whiten=True, random_state=np.random.RandomState(0)).fit(X), X
    X = rows(6, 130)
    yield "wide", PCA(3, center=False, tol=1e-6, memory_limit="1GB").fit(X), X
    frame = pd.DataFrame(rows(30, 3), columns=["a", "größe", "c"]).astype({"a": "float32"})
    yield "named", PCA(0.8, scale=[1, 2, 3]).set_output(transform="pandas").fit(frame), frame
    X = rows(30, 4) * [1, 0, 1, 1]
    yield "masked", PCA(2, scale=True).fit(np.ma.masked_equal(X, 0)), X
    X = np.vstack([rows(300, 4, 1e9), rows(300, 4), rows(7, 4)])
    stream = PCA(3)
    for batch in np.split(X, [300, 600]):
        stream.partial_fit(batch)
    yield "stream", stream, X
    X = rows(30, 3) * [1e200, 1, 1e-200]
    yield "extreme", PCA(2, scale=True).partial_fit(X), X
    X = rows(30, 5)
    flipped = PCA(3).fit(X)
    flipped.components_ = -flipped.components_[:2]
    flipped.note = "kept"
    yield "flipped", flipped, X
    assigned = PCA()
    assigned.components_, assigned.mean_, assigned.scale_ = rows(2, 5), X[0], np.arange(1.0, 6)
    assigned.explained_variance_ = np.array([2.0])
    assigned.components_ = assigned.components_[:1]
    yield "assigned", assigned, X
    X = rows(60, 5) + rng.standard_normal((60, 1))
    X[rng.random(X.shape) < 0.1] = np.nan
    options = {"scale": True, "column_weight": [1, 2, 0, 1, 1], "missing": "impute"}
    yield "gaps", PCA("parallel", **options).fit(X), X


if __name__ == "__main__":
    answers = {}
    for name, pca, X in models():
        pca.save(HERE / f"{name}.npz")
        (HERE / f"{name}.pickle").write_bytes(pickle.dumps(pca, 5))
        answers[f"{name}.X"] = np.asarray(X)
        for key in (MAP if name == "assigned" else f"{MAP} {OTHERS}").split():
            value = getattr(pca, key)
            answers[f"{name}.{key}"] = np.asarray(value if key.endswith("_") else value(X))
        if name != "assigned":
            answers[f"{name}.report_"] = repr(pca.report_)
    np.savez_compressed(HERE / "answers.npz", **answers)
