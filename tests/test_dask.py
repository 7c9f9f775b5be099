import os

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit
from tests.support.problems import counts

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((900, 12), (100, 12)),
        ((900, 12), (400, 5)),
        ((900, 12), ((0, 1, 0, 899), (12,))),
        ((12, 600), (5, 250)),
    ],
)
def test_any_chunking(solver, shape, chunks):
    X = problems.conditioned(*shape, 1e10) + 1
    weights = np.random.default_rng(0).random(len(X))
    lazy = da.from_array(X, chunks)
    pca = PCA(10, svd_solver=solver).fit(lazy, sample_weight=da.from_array(weights))
    check_fit(pca, X, weights)
    assert type(pca.components_) is np.ndarray
    for method in (pca.transform, pca.reconstruction_error):
        assert_allclose(method(lazy).compute(), method(X), atol=1e-13)
    scores = pca.transform(lazy)
    assert_allclose(
        pca.inverse_transform(scores).compute(), pca.inverse_transform(scores.compute())
    )


def test_unknown_chunk_sizes():
    X = problems.falling(900, 6).astype("float32")
    lazy = da.from_array(X, (200, 4))
    lazy, kept = lazy[lazy[:, 0] > 0], X[X[:, 0] > 0]
    pca = PCA(3, scale=True).fit(lazy)
    check_fit(pca, kept)
    assert np.isnan(lazy.shape[0])
    assert_allclose(pca.transform(lazy).compute(), pca.transform(kept), atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(900, 60), (60, 900)])
@pytest.mark.parametrize("container", [sp.csr_array, sp.csc_matrix])
def test_sparse_chunks(solver, shape, container):
    X = counts(*shape, 0.1).astype(float)
    lazy = da.from_array(X, (shape[0] // 3, shape[1] // 2)).map_blocks(container)
    pca = PCA(4, svd_solver=solver).fit(lazy)
    check_fit(pca, X)
    assert_allclose(pca.transform(lazy).compute(), pca.transform(X), atol=1e-12)


def test_transform_is_lazy_and_a_pass_is_one_computation():
    X, computations = problems.falling(900, 6), []
    lazy = da.from_array(X, (50, 6))

    def counting(*arguments, **options):
        computations.append(1)
        return dask.get(*arguments, **options)

    with dask.config.set(scheduler=counting):
        scores = PCA(2).fit_transform(lazy)
    # One look at the first chunk, and one pass.
    assert len(computations) == 2
    assert isinstance(scores, da.Array)
    assert (scores.shape, scores.chunks[0]) == ((900, 2), lazy.chunks[0])


def test_two_lazy_transforms_do_not_collide():
    X = problems.falling(100, 4)
    lazy = da.from_array(X, (50, 4))
    models = [PCA(2, whiten=whiten).fit(X) for whiten in (False, True)]
    for model, scores in zip(
        models, dask.compute(*(m.transform(lazy) for m in models)), strict=True
    ):
        assert_allclose(scores, model.transform(X), atol=1e-13)


def test_tasks_may_themselves_call_longaxis():
    X = problems.falling(40_000, 30)
    first = PCA(20).fit(X)
    lazy = da.from_array(X, (20_000, 30)).map_blocks(
        first.transform, chunks=(20_000, 20), meta=X[:0]
    )
    check_fit(PCA(2).fit(lazy), first.transform(X))


def test_gaps_streams_and_linear_algebra():
    X = problems.falling(900, 6)
    lazy = da.from_array(X, (200, 6))
    check_fit(PCA().partial_fit(lazy[:500]).partial_fit(lazy[500:]), X)
    assert_allclose(longaxis.lstsq(lazy, X @ np.arange(6)), np.arange(6), atol=1e-12)
    U, S, Vh = longaxis.svd(lazy)
    assert_allclose(U * S @ Vh, X, atol=1e-12)
    X[777, 3] = np.nan
    with pytest.raises(ValueError, match=r"1 scattered gap \(in column 3\)"):
        PCA().fit(da.from_array(X, (200, 6)))


def _chunk_that_kills_its_worker_once(chunk, marker, block_id=None):
    if block_id == (5, 0) and not os.path.exists(marker):
        open(marker, "x").close()
        os._exit(1)
    return chunk


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    X, marker = problems.conditioned(4000, 10, 1e9), tmp_path / "killed"
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=50, **options
        ) as cluster,
        distributed.Client(cluster),
    ):
        lazy = da.from_array(X, (500, 10))
        pca = PCA().fit(lazy.map_blocks(_chunk_that_kills_its_worker_once, str(marker), meta=X[:0]))
        scores = pca.transform(lazy).compute()
        persisted = lazy.persist()
        from_workers = PCA().fit(persisted)
        persisted_scores = pca.transform(persisted).compute()
    assert marker.exists()
    assert (pca.n_samples_, pca.report_.passes) == (4000, 2)
    check_fit(pca, X)
    assert_allclose(scores, pca.transform(X), atol=1e-13)
    check_fit(from_workers, X)
    assert_allclose(persisted_scores, scores, atol=1e-13)
