"""The SVD of the data D, the eigendecomposition of DᵀD and the SVD of DᵀD, side by side.

DᵀD squares the condition number κ, so its smallest singular value is off by about ε κ². In float64
it misses the default tolerance of 1e-8 past κ = 1e4, and has no digit left near κ = 1e8.
"""

import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer

from longaxis import PCA, AccuracyWarning

METHODS = ("full", "covariance_eigh", "covariance_svd", "auto")

# Real singular vectors with a prescribed spectrum, so that the true answer is known.
X = load_breast_cancer().data
U, _, Vh = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0), full_matrices=False)

print("Largest relative error of a singular value. A * marks an AccuracyWarning.\n")
print("condition" + "".join(f"{method:>16} " for method in METHODS) + "  auto ran")
errors, warned = {}, {}
for condition in (1e2, 1e4, 1e6, 1e8, 1e10):
    truth = np.geomspace(1, 1 / condition, len(Vh))
    D = (U * truth) @ Vh
    line = f"{condition:<9.0e}"
    for method in METHODS:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", AccuracyWarning)
            pca = PCA(svd_solver=method).fit(D)
        error = errors[condition, method] = np.abs(pca.singular_values_ / truth - 1).max()
        warned[condition, method] = any(w.category is AccuracyWarning for w in caught)
        line += f"{error:16.0e}{'*' if warned[condition, method] else ' '}"
    print(f"{line}  {pca.report_.solver}")

failed = min(c for (c, method), e in errors.items() if method == "covariance_eigh" and e > 0.01)
print(f"\nThe covariance methods are off by more than 1% from condition {failed:.0e} on.")
