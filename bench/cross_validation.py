"""n_components="cv", beside one plain fit and scikit-learn's cross-validated `score`.

python -m bench.cross_validation [--choices]

scikit-learn gets the same number of shuffled folds, and tries 1 to 30 components.
"""

import argparse
from functools import partial

import numpy as np
from sklearn import decomposition
from sklearn.model_selection import KFold, cross_val_score

from bench.real.packages import r_table
from bench.timing import timed
from longaxis import PCA

MOST = 30


def planted(rows, width, rank):
    """The weakest component has twice the deviation of the largest one of pure noise."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((width, rank)))[0]
    deviations = np.geomspace(6, 2, rank) * (1 + (width / rows) ** 0.5)
    scores = rng.standard_normal((rows, rank)) * deviations
    return scores @ axes.T + rng.standard_normal((rows, width))


def peer_choice(X):
    folds = KFold(10, shuffle=True, random_state=0)
    models = (decomposition.PCA(k, svd_solver="full") for k in range(1, MOST + 1))
    return int(np.argmax([cross_val_score(pca, X, cv=folds).mean() for pca in models])) + 1


def choices():
    tables = {"meats": r_table("modeldata", "meats").filter(like="x_").to_numpy()}
    for shape in ((500, 40), (40, 300)):
        tables |= {f"{shape}, rank {rank}": planted(*shape, rank) for rank in (0, 5)}
    for name, X in tables.items():
        ours = PCA("cv").fit(X).n_components_
        print(f"{name:<20}longaxis {ours:<4}scikit-learn {peer_choice(X)}", flush=True)


def speeds():
    for shape in ((1_000_000, 100), (20_000, 500), (300, 20_000)):
        X = planted(*shape, 10)
        plain, _ = timed(partial(PCA(10).fit, X))
        seconds, pca = timed(partial(PCA("cv").fit, X))
        note = f"{pca.n_components_} of 10 components, {pca.report_.passes} pass(es)"
        print(
            f"{shape!s:<16}{seconds:7.3f} s, {seconds / plain:.1f} plain fits, {note}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--choices", action="store_true", help="compare the counts, not the times")
    choices() if parser.parse_args().choices else speeds()
