"""partial_fit, iterators and merge."""

import pickle
from functools import reduce
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from longaxis import PCA
from longaxis.fit import engine
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit, truth_of

DATA = {
    "easy": lambda: problems.falling(3000, 10),
    "condition 1e12": lambda: problems.conditioned(3000, 10, 1e12),
    "offset 1e6": lambda: problems.conditioned(3000, 10, 1e3) + 1e6,
    **{
        kind: lambda kind=kind: problems.make(kind, 3000, 10)
        for kind in ("drifting", "outliers", "mixed_units", "repeated_rows", "constant_columns")
    },
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", DATA)
def test_any_batch_size(name, dtype):
    X = DATA[name]().astype(dtype)
    truth = truth_of(X)
    for size in (1, 7, 300, 2999):
        pca = PCA().fit(X[i : i + size] for i in range(0, len(X), size))
        assert (pca.n_samples_, pca.report_.passes, pca.components_.dtype) == (3000, 1, dtype)
        check_fit(pca, X, truth=truth)


@pytest.mark.parametrize("name", DATA)
def test_merge(name):
    X = DATA[name]()
    parts = [PCA().partial_fit(part) for part in np.split(X, [1, 30, 700, 1500])]
    parts[-1] = PCA().fit(X[1500:])
    for order in (parts, parts[::-1]):
        check_fit(reduce(PCA.merge, order), X)
    assert parts[2].n_samples_ == 670


@pytest.mark.parametrize(
    "options", [{"scale": True}, {"center": False}, {"whiten": True}, {"tol": 0}]
)
def test_options_and_weights(place, options):
    X = problems.make("mixed_units", 1500, 6)
    weights = np.random.default_rng(0).random(1500) * np.repeat([1, 0, 1e-3, 50, 1], 300)
    pca = PCA(device=place.device, **options)
    for rows in np.split(np.arange(1500), [2, 300, 600, 900]):
        pca.partial_fit(place.put(X[rows]), sample_weight=weights[rows])
    check_fit(pca, X, weights)
    assert type(pca.components_) is type(place.put(X))


def test_many_factors_merge_as_a_tree():
    X = problems.make("repeated_rows", 256 * 600, 4, seed=1)
    pca = PCA(tol=0).fit(iter(np.split(X, 600)))
    check_fit(pca, X)
    assert len(pca._state.fitted.stream.factors) <= 10


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_extreme_values(size):
    X = (problems.falling(900, 4) + np.arange(900)[:, None] // 300) * [size, size, 1, 1]
    for batches in (3, 90):
        check_fit(PCA(scale=True).fit(iter(np.split(X, batches))), X)


def test_timestamps():
    small = np.random.default_rng(0).integers(0, 50, (600, 3))
    for batches in (2, 600):
        check_fit(PCA().fit(iter(np.split(small + 1_700_000_000_000_000_001, batches))), small)


def test_fewer_rows_than_columns():
    X = problems.falling(12, 80)
    check_fit(PCA().fit(iter(np.split(X, 4))), X)


@pytest.mark.parametrize("solver", ["auto", "full", "refined"])
def test_partial_fit_carries_on_after_fit(solver):
    X = problems.conditioned(2000, 8, 1e2).astype("float32") + 100
    check_fit(PCA(3, svd_solver=solver).fit(X[:900]).partial_fit(X[900:]), X)


@pytest.mark.parametrize("name", DATA)
def test_partial_fit_after_a_fit_that_escalated(name):
    X = DATA[name]()
    check_fit(PCA().fit(X[:900]).partial_fit(X[900:]), X)


def test_a_fit_that_kept_no_digest_names_the_remedy():
    X = problems.falling(10, 150)
    pca = PCA(2).fit(X)
    for attempt in (lambda: pca.partial_fit(X), lambda: PCA(2).partial_fit(X).merge(pca)):
        with pytest.raises(ValueError, match="Start a new model with partial_fit"):
            attempt()


def test_the_decomposition_waits_until_results_are_read():
    X, pca = problems.falling(900, 5), PCA(3)
    with mock.patch.object(engine, "decompose", wraps=engine.decompose) as decompose:
        pca.partial_fit(X[:1])
        with pytest.raises(NotFittedError, match="at least two rows"):
            pca.transform(X)
        with pytest.raises(NotFittedError, match="n_components=3 is more than"):
            pca.partial_fit(X[1:2]).transform(X)
        for batch in np.split(X[2:], [400]):
            pca.partial_fit(batch).partial_fit(batch[:0])
        assert decompose.call_count == 0
        check_fit(pca, X)
        assert decompose.call_count == 1


def test_too_many_components_is_refused_at_once():
    with pytest.raises(ValueError, match="n_components=5"):
        PCA(5).partial_fit(np.eye(3))


@pytest.mark.parametrize("rows", [3, 500])
def test_a_refused_batch_loses_nothing(rows):
    X = problems.falling(1000, 5)
    pca = PCA().partial_fit(X[:400]).partial_fit(X[400:410])
    for bad in (np.full((rows, 5), np.nan), np.ones((rows, 4))):
        with pytest.raises(ValueError, match=r"NaN|features"):
            pca.partial_fit(bad)
    resumed = pickle.loads(pickle.dumps(pca)).partial_fit(X[410:])
    untroubled = PCA().partial_fit(X[:400]).partial_fit(X[400:410]).partial_fit(X[410:])
    assert_array_equal(pca.partial_fit(X[410:]).components_, untroubled.components_)
    check_fit(resumed, X)


def test_an_interrupted_iterator_loses_nothing():
    X = problems.falling(1000, 5)

    def batches():
        yield X[:600]
        raise KeyboardInterrupt

    fresh, fitted = PCA(), PCA().fit(X[:10])
    for pca in (fresh, fitted):
        with pytest.raises(KeyboardInterrupt) as caught:
            pca.fit(batches())
        check_fit(caught.value.partial_model.partial_fit(X[600:]), X)
    assert (hasattr(fresh, "components_"), fitted.n_samples_) == (False, 10)


def test_a_buffer_that_the_caller_reuses():
    X, buffer, pca = problems.falling(40, 3), np.empty((4, 3)), PCA()
    for batch in np.split(X, 10):
        buffer[:] = batch
        pca.partial_fit(buffer)
    assert_allclose(pca.mean_, X.mean(axis=0), atol=1e-15)


def test_misuse():
    X = np.eye(3)
    with pytest.raises(ValueError, match="no batches"):
        PCA().fit(iter([]))
    with pytest.raises(TypeError, match="only fit takes"):
        PCA().fit_transform(iter([X]))
    with pytest.raises(ValueError, match="center=False"):
        PCA().partial_fit(X).merge(PCA(center=False).partial_fit(X)).summary()
    with pytest.raises(ValueError, match="column 0 is masked"):
        PCA().partial_fit(X).partial_fit(np.ma.masked_equal(X[:1], 1))
    with pytest.raises(MemoryError, match=r"A stream of 500,000 columns.*Call fit"):
        PCA(2).partial_fit(np.zeros((2, 500_000)))


def test_memory_does_not_grow():
    batch = problems.conditioned(500, 30, 1e9)
    short, long = (peak_bytes(lambda n=n: PCA(2).fit(batch for _ in range(n))) for n in (20, 200))
    assert long < 1.3 * short


def test_the_first_batch_decides_the_result_type():
    X = problems.falling(4010, 8)
    X[:4000] = single = X[:4000].astype("float32")
    for batches, dtype in (([single, X[4000:]], "float32"), ([X[4000:], single], "float64")):
        pca = PCA().fit(iter(batches))
        assert pca.components_.dtype == dtype
        check_fit(pca, X)
    check_fit(PCA().fit(X[4000:]).merge(PCA().fit(single)), X)


def test_one_coarse_row_does_not_make_noise_of_the_rest():
    X = problems.falling(20_000, 5) * 1e-4 + 1e4
    assert PCA().partial_fit(X).partial_fit(np.full((1, 5), 1e4, "float32")).rank_ == 5


def test_asking_for_fewer_components_after_too_few_rows():
    pca = PCA(6).partial_fit(problems.falling(4, 10))
    assert not hasattr(pca, "components_")
    assert pca.set_params(n_components=2).components_.shape == (2, 10)
