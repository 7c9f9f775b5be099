"""What a model keeps, and that it comes back whole from every kind of store and earlier format."""

import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import longaxis
from longaxis import PCA
from tests.support import problems

DATA = Path(__file__).parent / "data"
FIXTURES = sorted(
    path
    for path in DATA.glob("format-*/*.[np][pi]*")
    if path.stem not in ("answers", "results", "unusual")
)
X = problems.falling(300, 5) + 3


class Named(PCA):
    def __init__(self, name, count=2):
        super().__init__(count, whiten=True)
        self.name, self.count = name, count


def through_joblib(pca, path):
    joblib.dump(pca, path)
    return joblib.load(path, mmap_mode="r")


def through_skops(pca, _):
    skops = pytest.importorskip("skops.io")
    return skops.loads(skops.dumps(pca), trusted=[type(pca)])


def through_file(pca, path):
    pca.save(path)
    return longaxis.load(path)


STORES = {"joblib": through_joblib, "skops": through_skops, "file": through_file} | {
    f"protocol {number}": lambda pca, _, number=number: pickle.loads(pickle.dumps(pca, number))
    for number in range(pickle.HIGHEST_PROTOCOL + 1)
}


@pytest.mark.parametrize("store", STORES)
def test_every_store(store, tmp_path):
    flipped = PCA(0.9, scale=np.arange(1, 6), tol=1e-6).fit(X)
    flipped.components_ *= -1
    models = [flipped, Named("a").fit(X), PCA(3).partial_fit(X[:280]).partial_fit(X[280:])]
    for index, pca in enumerate(models):
        again = STORES[store](pca, tmp_path / str(index))
        assert type(again) is (PCA if store == "file" else type(pca))
        assert_array_equal(again.transform(X), pca.transform(X))
        assert again.control_limits() == pca.control_limits()
        more = [model.partial_fit(X * 2).singular_values_ for model in (again, pca)]
        assert_allclose(*more, rtol=1e-12)


def test_a_stream_with_too_few_rows_goes_on_elsewhere(tmp_path):
    for store in ("file", "protocol 5"):
        again = STORES[store](PCA(3).partial_fit(X[:1]), tmp_path / "m")
        assert_allclose(again.partial_fit(X[1:]).components_, PCA(3).fit(X).components_, atol=1e-9)


def test_reading_a_model_does_not_change_its_pickle():
    pca = PCA(2).fit(X)
    before = joblib.hash(pca)
    pca.transform(X[:1] - pca.mean_), pca.components_, pca.explained_variance_
    assert joblib.hash(pca) == before


def test_a_newer_pickle_is_named():
    state = PCA(2).fit(X).__getstate__()
    state["_state"]["format_version"] = 99
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        PCA().__setstate__(state)


@pytest.mark.parametrize(
    ("shape", "options", "resumes"),
    [
        ((140, 128), {"n_components": 2}, True),
        ((5, 128), {"n_components": 2}, True),
        ((140, 129), {}, True),
        ((140, 129), {"n_components": 129}, True),
        ((140, 129), {"n_components": 128}, False),
        ((140, 129), {"n_components": 0.999999}, False),
        ((5, 129), {}, False),
        ((140, 9), {"n_components": 2, "svd_solver": "arpack"}, False),
        ((140, 9), {"n_components": 2, "svd_solver": "randomized"}, False),
    ],
)
def test_shape_and_parameters_decide_whether_a_fit_takes_more_rows(shape, options, resumes):
    noise = np.random.default_rng(0).standard_normal(shape)
    for rows in (noise, noise * np.geomspace(1, 1e-12, shape[1]), noise * 0):
        pca = PCA(**options).fit(rows)
        if resumes:
            whole = PCA(2).fit(np.vstack([rows, noise]))
            assert_allclose(pca.partial_fit(noise).singular_values_[:2], whole.singular_values_)
        else:
            with pytest.raises(ValueError, match="keeps no digest"):
                pca.partial_fit(noise)


def test_a_model_is_about_as_large_as_its_axes(tmp_path):
    rows = np.random.default_rng(0).standard_normal((400, 300))
    fitted, streamed = PCA(32).fit(rows), PCA(32).fit(iter([rows]))
    streamed.save(tmp_path / "m", resumable=False)
    sizes = len(pickle.dumps(fitted)), (tmp_path / "m").stat().st_size
    assert max(sizes) < 1.35 * fitted.components_.nbytes
    assert_array_equal(longaxis.load(tmp_path / "m").transform(rows), streamed.transform(rows))
    with pytest.raises(ValueError, match="resumable=False"):
        longaxis.load(tmp_path / "m").partial_fit(rows)
    assert streamed.partial_fit(rows).n_samples_ == 800


@pytest.mark.parametrize("shape", [(3, 40), (40, 40), (270, 4)])
@pytest.mark.parametrize("center", [True, False])
def test_no_rows_are_stored(shape, center, tmp_path):
    rows = np.random.default_rng(0).standard_normal(shape)
    first, second = (PCA(2, center=center).partial_fit(part) for part in (rows[:-2], rows[-2:]))
    fitted = [PCA(2, center=center).fit(data) for data in (rows, iter(np.array_split(rows, 3)))]
    for pca in (*fitted, first.merge(second), first.partial_fit(rows[-2:])):
        pca.save(tmp_path / "m")
        for stored in (pickle.dumps(pca), (tmp_path / "m").read_bytes()):
            # As floats at every offset, so that centred or rounded copies are found too.
            floats = [np.frombuffer(stored, count=len(stored) // 8 - 1, offset=i) for i in range(8)]
            with np.errstate(all="ignore"):
                found = np.round(np.abs(np.concatenate(floats)), 10)
            for values in (rows, rows - pca.mean_):
                assert np.isin(np.round(abs(values), 10), found).mean() < 0.02


def opened(path):
    return longaxis.load(path) if path.suffix == ".npz" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_fixtures_open_whole_and_go_on(path, tmp_path):
    with np.load(path.with_name("answers.npz")) as saved:
        prefix = f"{path.stem}."
        answers = {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}
    pca, rows = opened(path), answers.pop("X")
    if path.stem == "named":
        rows = pd.DataFrame(rows, columns=["a", "größe", "c"])
        assert isinstance(pca.transform(rows), pd.DataFrame)
    if path.name == "flipped.pickle":
        assert pca.note == "kept"
    if path.stem == "masked" and path.parent.name == "format-1":
        # That release counted masked columns in the density.
        del answers["score_samples"]
        answers["noise_variance_"] *= 2
    report = answers.pop("report_", None)
    if report is not None and path.stem not in ("stream", "extreme"):
        assert repr(pca.report_) == report
    curve, outliers = answers.pop("cross_validation", None), answers.pop("outliers", None)
    tol = 1e-4 if pca.components_.dtype == np.float32 else 1e-9
    for model in (pca, through_file(pca, tmp_path / "m"), pickle.loads(pickle.dumps(pca))):
        if path.stem != "assigned":
            assert model.report_.cross_validation == (curve if curve is None else tuple(curve))
            assert_array_equal(model.report_.outliers, outliers)
            assert model.robust is (path.stem == "robust")
            assert hasattr(model, "n_samples_") == (path.stem != "covariance")
        for name, expected in answers.items():
            result = getattr(model, name) if name.endswith("_") else getattr(model, name)(rows)
            assert_allclose(result, expected, rtol=tol, atol=tol * 1e-2, err_msg=name)
    takes_no_rows = ("wide", "iterated", "assigned", "gaps", "validated", "covariance", "robust")
    if path.stem not in takes_no_rows:
        more = np.ma.masked_equal(rows, 0) if path.stem == "masked" else rows
        twice = PCA(**pca.get_params()).fit(more, sample_weight=np.full(len(rows), 2))
        assert_allclose(pca.partial_fit(more).singular_values_, twice.singular_values_, rtol=tol)


def test_old_pickles_open_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; [print(pickle.load(open(p, 'rb'))) for p in sys.argv[1:]]"
    paths = [DATA / "format-1" / name for name in ("stream.pickle", "results.pickle")]
    run = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, check=True)
    for text in (b"PCA(n_components=3)", b"whiten=True", b"passes", b"share", b"ControlLimits("):
        assert text in run.stdout


def test_old_models_with_components_for_masked_columns_or_with_other_labels():
    rows = np.ma.masked_equal(X * [1, 0, 1, 1, 1], 0)
    expected = PCA().fit(rows)
    solved, unsolved, labelled = opened(DATA / "format-1" / "unusual.pickle")
    assert (solved.n_components_, unsolved.n_components_) == (5, 4)
    for pca in (solved, unsolved):
        assert_allclose(pca.score_samples(rows), expected.score_samples(rows))
    assert labelled.transform(pd.DataFrame(X, columns=np.arange(5) / 2)).shape == (300, 2)
    with pytest.raises(ValueError, match="same order"):
        labelled.transform(pd.DataFrame(X, columns=np.arange(5)[::-1] / 2))


def test_old_results_can_be_pickled_again():
    results = opened(DATA / "format-1" / "results.pickle")
    assert repr(pickle.loads(pickle.dumps(results))) == repr(results)
