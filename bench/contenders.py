"""Each contender, as a function from a case and its input to a job.

Each imports its own library, untimed. A missing one then affects only its own row, and no first
call gains from what another library has loaded.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bench import inputs
from bench.case import GPU, ONE_SHOT, SKLEARN
from bench.jobs import Job, NotApplicableError, decomposition, estimator_job, importing
from bench.preparation import Prepared, prepared

WIDEST_COVARIANCE = 10_000


def job_for(name, case, X):
    """A name is a key of `CONTENDERS`, then perhaps a setting, then perhaps `GPU`."""
    plain = name.removesuffix(GPU)
    key, *setting = [plain] if plain in CONTENDERS else plain.rsplit(" ", 1)
    return CONTENDERS[key](case, X, name != plain, *setting)


def _placed(X, gpu):
    return inputs.array_module(True).asarray(X) if gpu else X


def _svd_job(run):
    return Job(run, lambda usv: decomposition(*(p[np.argsort(-usv[1])] for p in usv[1:])))


def _lstsq_job(solve, X):
    return Job(partial(solve, X, inputs.targets_for(X)), lambda x: {"solution": x})


def _longaxis(case, X, gpu, solver="auto"):
    import longaxis

    match case.call:
        case "import":
            return importing("from longaxis import PCA")
        case "svd":
            return _svd_job(partial(longaxis.svd, X, case.components))
        case "lstsq":
            return _lstsq_job(longaxis.lstsq, X)
    options = {"svd_solver": solver, "device": "cuda" if gpu else None, **case.options}
    return estimator_job(partial(longaxis.PCA, case.asked, **options), case, X)


def _one_shot(case, X, gpu):
    return _longaxis(replace(case, call="fit"), X, gpu)


def _upload_first(case, X, gpu):
    import longaxis

    def run():
        return longaxis.PCA(case.components).fit(_placed(X, gpu))

    return Job(run, lambda pca: decomposition(pca.singular_values_, pca.components_))


def _sklearn(case, X, gpu, solver="auto"):
    import sklearn
    from sklearn.decomposition import PCA

    if case.call == "import":
        return importing("from sklearn.decomposition import PCA")
    if solver == "covariance_eigh" and X.shape[1] > WIDEST_COVARIANCE:
        raise NotApplicableError("too wide for a covariance matrix")
    if solver in ("arpack", "randomized") and case.components is None:
        raise NotApplicableError("meant for few components")
    options = {"svd_solver": solver, "whiten": case.options.get("whiten", False)}
    if gpu:
        sklearn.set_config(array_api_dispatch=True)
        options["power_iteration_normalizer"] = "QR"  # LU is not in the array API.
    # A scaled input is already a copy.
    options["copy"] = not case.options.get("scale")
    return _estimator(partial(PCA, random_state=0, **options), case, X, gpu)


def _estimator(kind, case, X, gpu):
    make = partial(kind, n_components=case.asked)
    if case.options.get("scale") or case.data.container == "frame":
        make = partial(Prepared, make, case)
    return estimator_job(make, case, X)


def _incremental(case, X, gpu):
    from sklearn.decomposition import IncrementalPCA

    return _estimator(IncrementalPCA, case, X, gpu)


def _truncated(case, X, gpu):
    from sklearn.decomposition import TruncatedSVD

    return _estimator(partial(TruncatedSVD, random_state=0), case, X, gpu)


def _intelex(case, X, gpu):
    from sklearn.utils import extmath

    # Its release 2026.2 imports this name, which scikit-learn 1.10 has dropped.
    vars(extmath).setdefault("stable_cumsum", np.cumsum)
    from sklearnex.decomposition import PCA

    return _estimator(PCA, case, X, gpu)


def _dask_ml(case, X, gpu, solver="auto"):
    from dask_ml.decomposition import PCA

    return _estimator(partial(PCA, svd_solver=solver, random_state=0), case, X, gpu)


class _Faiss:
    """faiss.PCAMatrix behind scikit-learn's names."""

    def __init__(self, faiss, n_components):
        self.faiss, self.count = faiss, n_components

    def fit(self, X):
        self.matrix = self.faiss.PCAMatrix(X.shape[1], self.count or min(X.shape))
        # Otherwise it trains on a sample of 1000 rows per column.
        self.matrix.max_points_per_d = len(X)
        self.matrix.train(X)
        return self

    def transform(self, X):
        return self.matrix.apply(X)

    def fit_transform(self, X):
        return self.fit(X).transform(X)

    @property
    def components_(self):
        return self.faiss.vector_to_array(self.matrix.A).reshape(self.matrix.d_out, -1)

    @property
    def singular_values_(self):
        squares = self.faiss.vector_to_array(self.matrix.eigenvalues)[: self.matrix.d_out]
        return np.sqrt(np.maximum(squares, 0))


def _faiss(case, X, gpu):
    import faiss

    return _estimator(partial(_Faiss, faiss), case, X, gpu)


def _torch(case, X, gpu, setting="default"):
    import torch

    k, centre = case.count, not case.options.get("scale")

    def run():
        A = torch.from_dlpack(prepared(X, case)).to(getattr(torch, case.precision))
        if setting == "svd":
            U, S, Vh = torch.linalg.svd(A - A.mean(0), full_matrices=False)
        else:
            q, niter = (min(2 * k + 10, *X.shape), 7) if setting == "thorough" else (k, 2)
            U, S, V = torch.pca_lowrank(A, q, center=centre, niter=niter)
            Vh = V.T
        return S[:k], Vh[:k], *([U[:, :k] * S[:k]] if case.call == "fit_transform" else [])

    torch.manual_seed(0)
    return Job(run, lambda parts: decomposition(*(part.cpu().numpy() for part in parts)))


def _cupy(case, X, gpu, product="gemm"):
    """cuML's recipe, without its transposed copy and without adding the mean back."""
    import cupy.cublas

    def run():
        A = _placed(X, gpu)
        # `mean(axis=0)` would run on one thread block for every 32 columns.
        centred = A - cupy.ones(len(A), A.dtype) @ A / len(A)
        if product == "gemm":
            gram = centred.T @ centred
        else:
            # Without an `out` in C order it copies the data. eigh reads the lower triangle.
            out = cupy.zeros((A.shape[1],) * 2, A.dtype)
            gram = cupy.cublas.syrk("T", centred, out, lower=True)
        values, axes = _leading(cupy, gram, case.count)
        return values, axes, *([centred @ axes.T] if case.call == "fit_transform" else [])

    return Job(run, lambda parts: {**decomposition(*parts), "route": "plain CuPy"})


def _sklearn_on_torch(case, X, gpu):
    """On CuPy arrays, its column means and variances leave most of a card idle."""
    import sklearn
    import torch
    from sklearn.decomposition import PCA

    sklearn.set_config(array_api_dispatch=True)
    A, (rows, width) = torch.from_dlpack(X), X.shape
    solver = "covariance_eigh" if rows > 100 * width else "auto"
    pca = PCA(case.components, svd_solver=solver, power_iteration_normalizer="QR", random_state=0)

    def answer(_):
        return decomposition(pca.singular_values_.cpu().numpy(), pca.components_.cpu().numpy())

    return Job(partial(pca.fit_transform if case.call == "fit_transform" else pca.fit, A), answer)


def _cuml(case, X, gpu):
    try:
        from cuml import PCA
    except ImportError:
        return _cupy(case, X, gpu)
    # It gets data on the card in the order that it would otherwise copy them to.
    X = X if isinstance(X, np.ndarray) else X.T.copy().T
    job = _estimator(partial(PCA, output_type="cupy"), case, X, gpu)
    return job._replace(answer=lambda result: {**job.answer(result), "route": "cuML"})


def _numpy_cov(case, X, gpu):
    weights = inputs.weights_for(X)

    def run():
        gram = np.cov(X, rowvar=False, aweights=weights, bias=True) * weights.sum()
        return _leading(np, gram, case.count)

    return Job(run, lambda parts: decomposition(*parts))


def _leading(xp, gram, k):
    squares, vectors = xp.linalg.eigh(gram)
    return xp.sqrt(xp.maximum(squares[::-1][:k], 0)), vectors.T[::-1][:k]


def _svds(case, X, gpu):
    import scipy.sparse.linalg

    return _svd_job(partial(scipy.sparse.linalg.svds, X, case.components, random_state=0))


def _numpy_svd(case, X, gpu):
    return _svd_job(partial(np.linalg.svd, X, full_matrices=False))


def _numpy_lstsq(case, X, gpu):
    return _lstsq_job(lambda A, b: np.linalg.lstsq(A, b)[0], X)


CONTENDERS = {
    "longaxis": _longaxis,
    ONE_SHOT: _one_shot,
    "upload, then longaxis": _upload_first,
    SKLEARN: _sklearn,
    "IncrementalPCA": _incremental,
    "TruncatedSVD": _truncated,
    "intelex": _intelex,
    "dask-ml": _dask_ml,
    "faiss": _faiss,
    "torch.pca_lowrank": _torch,
    "torch.linalg.svd": partial(_torch, setting="svd"),
    "cuML or its recipe": _cuml,
    "CuPy with syrk": partial(_cupy, product="syrk"),
    "scikit-learn on torch": _sklearn_on_torch,
    "numpy.cov": _numpy_cov,
    "numpy.linalg.svd": _numpy_svd,
    "numpy.linalg.lstsq": _numpy_lstsq,
    "scipy svds": _svds,
}
