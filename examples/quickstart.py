"""Fit 30 measurements of 569 tumours, and read the result.

python examples/quickstart.py [PICTURE.png]
"""

import sys

from sklearn.datasets import load_breast_cancer

from longaxis import PCA

tumours = load_breast_cancer()
X = tumours.data

# The columns have different units, so each is divided by its standard deviation.
pca = PCA(0.9, scale=True).fit(X)
print(f"{len(X)} tumours: {pca.n_components_} components hold 90% of {X.shape[1]} measurements.")
print(f"\n{pca.report_}\n\n{pca.summary()}")

if len(sys.argv) > 1:
    from longaxis import plot

    diagnosis = tumours.target_names[tumours.target]
    ax = plot.biplot(pca, X, diagnosis, names=tumours.feature_names, top=12)
    ax.figure.savefig(sys.argv[1])
