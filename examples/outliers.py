"""Find outliers: learn what benign tumours look like, and flag the rows that do not fit.

T² flags a row that lies far out along the components, and the reconstruction error one that lies
away from them. The limits assume normal data. These measurements are skewed, so more than 1% of
the benign rows exceed a 1% limit.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer

from longaxis import PCA

X, is_benign = load_breast_cancer(return_X_y=True)
benign, malignant = X[is_benign == 1], X[is_benign == 0]

pca = PCA(0.9, scale=True).fit(benign[::2])
limits = pca.control_limits(alpha=0.01)
print(
    f"{pca.n_components_} components. The 1% limits: T² {limits.hotelling_t2:.1f}, "
    f"reconstruction error {limits.reconstruction_error:.1f}\n"
)

# The rows of the fit lie nearer to the model than new ones, so they have limits of their own.
own = pca.control_limits(alpha=0.01, rows="fitted")
suspects = np.flatnonzero(pca.hotelling_t2(benign[::2]) > own.hotelling_t2)
print(f"{len(suspects)} of the {pca.n_samples_} fitted rows exceed their own T² limit.\n")

print("flagged by       T²  error  either")
flagged = {}
for name, rows in {"new benign": benign[1::2], "malignant": malignant}.items():
    far = pca.hotelling_t2(rows) > limits.hotelling_t2
    off = pca.reconstruction_error(rows) > limits.reconstruction_error
    flagged[name] = np.mean(far | off)
    print(f"{name:<12}{far.mean():7.0%}{off.mean():7.0%}{flagged[name]:8.0%}")
