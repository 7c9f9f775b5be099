"""How the files beside this one were made. Never run it once format 4 has been released.

They hold the models of format 2's script, and those that format 4 was the first to store.
"""

import pickle
import runpy
from pathlib import Path

import numpy as np

from longaxis import PCA

HERE = Path(__file__).parent
EARLIER = runpy.run_path(str(HERE.parent / "format-2/write.py"))


def models():
    """Each model's name, the model, and the rows that it has seen."""
    yield from EARLIER["models"]()
    rng = np.random.default_rng(4)
    X = rng.standard_normal((40, 2)) @ rng.normal(0, 3, (2, 5)) + rng.standard_normal((40, 5))
    yield "validated", PCA("cv").fit(X), X
    yield "covariance", PCA(2).fit_covariance(np.corrcoef(X.T).round(2)), X
    X = X + 30 * (np.arange(40) < 6)[:, None]
    yield "robust", PCA(2, robust=True).fit(X), X


if __name__ == "__main__":
    answers = {}
    for name, pca, X in models():
        pca.save(HERE / f"{name}.npz")
        (HERE / f"{name}.pickle").write_bytes(pickle.dumps(pca, 5))
        answers[f"{name}.X"] = np.asarray(X)
        for key in f"{EARLIER['MAP']} {EARLIER['OTHERS'] * (name != 'assigned')}".split():
            if (value := getattr(pca, key, None)) is not None:
                answers[f"{name}.{key}"] = np.asarray(value if key.endswith("_") else value(X))
        if name != "assigned":
            answers[f"{name}.report_"] = repr(pca.report_)
            if pca.report_.cross_validation:
                answers[f"{name}.cross_validation"] = pca.report_.cross_validation
            if pca.robust:
                answers[f"{name}.outliers"] = pca.report_.outliers
    np.savez_compressed(HERE / "answers.npz", **answers)
