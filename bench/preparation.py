"""What a peer's user does before PCA. It is timed, so it is done in the quickest plain way."""

import numpy as np


def prepared(X, case):
    """NumPy does both steps with less work than scikit-learn's checks and StandardScaler."""
    frame, scale = case.data.container == "frame", bool(case.options.get("scale"))
    if frame:
        X = X.to_numpy(case.precision, copy=scale)
    if not scale:
        return X
    X = np.subtract(X, X.mean(axis=0), out=X if frame else None, dtype=case.precision)
    X *= np.sqrt((len(X) - 1) / np.einsum("ij,ij->j", X, X))
    return X


class Prepared:
    """An estimator behind `prepared`."""

    def __init__(self, make, case):
        self.estimator, self.case = make(), case

    def fit(self, X):
        return self.estimator.fit(prepared(X, self.case))

    def fit_transform(self, X):
        return self.estimator.fit_transform(prepared(X, self.case))
