"""How the files beside this one were made, by commit 6ac6394. Never run it on a later one.

Each model is there as a model file and as a pickle. answers.npz has what that commit gave for them.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from longaxis import PCA

HERE = Path(__file__).parent
ATTRIBUTES = """components_ mean_ scale_ explained_variance_ explained_variance_ratio_
    singular_values_ noise_variance_ loadings_ rank_ n_samples_ n_features_in_"""
METHODS = "transform hotelling_t2 reconstruction_error score_samples"


def models():
    """Each model's name, the model, and the rows that it has seen."""
    rng = np.random.default_rng(0)

    def rows(count, width, condition=10):
        turn = np.linalg.qr(rng.standard_normal((width, width)))[0]
        return rng.standard_normal((count, width)) * np.geomspace(1, 1 / condition, width) @ turn

    X = rows(60, 5) + 3
    yield "tall", PCA(2).fit(X), X
    X = rows(60, 5, 1e4).astype("float32")
    yield "whitened", PCA(whiten=True, random_state=np.random.RandomState(0)).fit(X), X
    X = rows(6, 20)
    yield "wide", PCA(3, center=False, tol=1e-6, memory_limit="1GB").fit(X), X
    X = rows(60, 40)
    yield "iterated", PCA(2, svd_solver="arpack", dtype=np.float32).fit(X), X
    frame = pd.DataFrame(rows(40, 3), columns=["a", "größe", "c"]).astype({"a": "float32"})
    named = PCA(0.8, scale=[1, 2, 3]).set_output(transform="pandas")
    yield "named", named.fit(frame), frame.to_numpy()
    X = rows(40, 4) * [1, 0, 1, 1]
    yield "masked", PCA(2, scale=True).fit(np.ma.masked_equal(X, 0)), X
    X = np.vstack([rows(300, 4, 1e9), rows(300, 4), rows(7, 4)])
    stream = PCA(3)
    for batch in np.split(X, [300, 600]):
        stream.partial_fit(batch)
    yield "stream", stream, X
    X = rows(300, 3) * [1e200, 1, 1e-200]
    yield "extreme", PCA(2, scale=True).partial_fit(X), X
    X = rows(60, 5)
    flipped = PCA(3).fit(X)
    flipped.components_ = -flipped.components_[:2]
    flipped.note = "kept"
    yield "flipped", flipped, X


if __name__ == "__main__":
    answers = {}
    for name, pca, X in models():
        pca.save(HERE / f"{name}.npz")
        (HERE / f"{name}.pickle").write_bytes(pickle.dumps(pca, 2 if name == "wide" else 5))
        answers[f"{name}.X"] = X
        answers |= {f"{name}.{key}": getattr(pca, key) for key in ATTRIBUTES.split()}
        answers |= {f"{name}.{key}": np.asarray(getattr(pca, key)(X)) for key in METHODS.split()}
        answers[f"{name}.report_"] = repr(pca.report_)
    np.savez_compressed(HERE / "answers.npz", **answers)
    others = (PCA(4, whiten=True), pca.report_, pca.summary(), pca.control_limits())
    (HERE / "results.pickle").write_bytes(pickle.dumps(others))
