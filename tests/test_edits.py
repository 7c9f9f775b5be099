"""The attributes are the model: each result follows an edit, or raises and says why."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import host

X = problems.conditioned(200, 6, 20) * np.arange(1, 7) * 10 + 3
EDITABLE = ("components_", "mean_", "explained_variance_", "scale_")
TURN = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4)))[0]
NEED_FITTED_AXES = [
    lambda pca: pca.hotelling_t2(X),
    lambda pca: pca.reconstruction_error(X),
    lambda pca: pca.score(X),
    lambda pca: pca.get_covariance(),
    lambda pca: pca.get_precision(),
    lambda pca: pca.noise_variance_,
]
NEED_FITTED_VARIANCES = [
    lambda pca: pca.summary("variables"),
    lambda pca: pca.control_limits(),
    lambda pca: pca.truncate(1),
    lambda pca: pca.explained_variance_ratio_,
    lambda pca: pca.singular_values_,
    lambda pca: pca.loadings_,
    lambda pca: pca.rank_,
    lambda pca: pca.report_,
]
EDITS = {
    "flip": lambda v, m, e, s: (v * [[1], [-1], [-1], [1]], m, e, s),
    "choose": lambda v, m, e, s: (-v[[3, 1]], m, e[[3, 1]], s),
    "rotate": lambda v, m, e, s: ((v.T @ TURN).T, m, e, s),
    "repeat": lambda v, m, e, s: (v[[0, 0, 1, 2, 3]], m, e[[0, 0, 1, 2, 3]], s),
    "move": lambda v, m, e, s: (v, m + 1, e, s),
    "damp": lambda v, m, e, s: (v, m, e + 0.5, s),
    "rescale": lambda v, m, e, s: (v, m, e, s * np.arange(1, 7)),
    "columns": lambda v, m, e, s: (v[:, :4], m[:4], e, s[:4]),
}


def edited(pca, edit, put=np.asarray):
    before = [host(getattr(pca, name)).copy() for name in EDITABLE]
    for name, value in zip(EDITABLE, EDITS[edit](*before), strict=True):
        setattr(pca, name, put(value.astype(before[0].dtype)))
    return pca


def check_map(pca, put=np.asarray, dtype=np.float64):
    axes, mean, variances, scale = (host(getattr(pca, name)).astype(float) for name in EDITABLE)
    rows, tol = X[:, : axes.shape[1]].astype(dtype), 200 * np.finfo(dtype).eps
    deviations = np.sqrt(variances) if pca.whiten else 1.0
    scores = (rows - mean) / scale @ axes.T / deviations
    back = scores * deviations @ axes * scale + mean
    for result, expected in [
        (pca.transform(put(rows)), scores),
        (pca.transform(put(np.tile(rows, (30, 1))))[:200, :], scores),
        (pca.inverse_transform(put(scores.astype(dtype))), back),
    ]:
        assert host(result).dtype == dtype
        assert_allclose(host(result), expected, atol=tol * abs(expected).max(), rtol=0)


def check_refusals(pca, results, reason):
    for result in results:
        with pytest.raises(ValueError, match=reason):
            result(pca)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"whiten": True, "scale": True}])
def test_the_map_follows_every_edit(place, dtype, options):
    fitted = PCA(4, device=place.device, **options).fit(place.put(X.astype(dtype)))
    for edit in EDITS:
        check_map(edited(copy.copy(fitted), edit, place.put), place.put, dtype)


@pytest.mark.parametrize("name", EDITABLE)
def test_edits_in_place(place, name):
    pca = PCA(4, whiten=True, device=place.device).fit(place.put(X))
    array = getattr(pca, name)
    for _ in range(2):
        pca.transform(X[:1])
        array[-1, ...] *= 1.5
        check_map(pca)


def test_edits_on_a_card():
    from tests.cuda import double

    with double.installed():
        put = double.cupy.asarray
        for edit in EDITS:
            pca = edited(PCA(4, whiten=True).fit(put(X)), edit, put)
            check_map(pca, put)
            check_map(pca.to("cpu"))
            assert isinstance(pca.to("cpu").to("cuda").components_, double.cupy.ndarray)
            assert b"double" not in pickle.dumps(pca)


@pytest.mark.parametrize("edit", EDITS)
def test_edits_survive(edit, tmp_path):
    pca = edited(PCA(4, whiten=True, scale=True).partial_fit(X), edit)
    pca.save(tmp_path / "m")
    pca.loadings_, pca.note = "mine", "kept"
    rows = X[:3, : pca.n_features_in_]
    copies = [copy.copy(pca), copy.deepcopy(pca), pickle.loads(pickle.dumps(pca)), pca.to("cpu")]
    assert {(other.loadings_, other.note) for other in copies} == {("mine", "kept")}
    expected = pca.transform(rows)
    for other in (*copies, longaxis.load(tmp_path / "m")):
        assert_array_equal(other.transform(rows), expected)
        for name in EDITABLE:
            assert_array_equal(getattr(other, name), getattr(pca, name))
            getattr(other, name)[...] = 7
        assert_array_equal(pca.transform(rows), expected)


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 1], [1, 2, 3], [3, 0, 2]])
@pytest.mark.parametrize("scale", [False, True])
def test_a_choice_of_fitted_rows_keeps_every_result(rows, scale):
    pca, whole = PCA(4, scale=scale).fit(X), PCA(scale=scale).fit(X)
    pca.explained_variance_ = pca.explained_variance_[rows]
    pca.components_ = -pca.components_[rows]
    z, scores, variances = (X - pca.mean_) / pca.scale_, pca.transform(X), pca.explained_variance_
    assert_allclose(variances, scores.var(axis=0, ddof=1))
    assert_allclose(pca.explained_variance_ratio_, whole.explained_variance_ratio_[rows])
    assert_allclose(pca.singular_values_, np.linalg.norm(scores, axis=0))
    assert_allclose(pca.loadings_, -whole.loadings_[rows])
    assert_allclose(pca.noise_variance_, np.delete(whole.explained_variance_, rows).mean())
    assert_allclose(pca.summary("variables").values[:, 1::4], np.corrcoef(X.T, scores.T)[:6, 6:])
    assert_allclose(pca.hotelling_t2(X), (scores**2 / variances).sum(axis=1))
    assert_allclose(pca.reconstruction_error(X), ((z - scores @ pca.components_) ** 2).sum(axis=1))
    normal = scipy.stats.multivariate_normal(pca.mean_, pca.get_covariance())
    assert_allclose(pca.score_samples(X), normal.logpdf(X))
    assert_allclose(pca.truncate(1).transform(X), scores[:, :1])
    assert pca.rank_ == len(pca.report_.error) == len(pca.get_feature_names_out()) == len(rows)


@pytest.mark.parametrize("rows", [[1, 2], [2, 0]])
def test_limits_hold_for_a_choice_of_rows(rows):
    data = np.random.default_rng(0).standard_normal((60_000, 6)) * [9, 5, 3, 1, 1, 1]
    pca = PCA(3).fit(data[:20_000])
    pca.components_, pca.explained_variance_ = pca.components_[rows], pca.explained_variance_[rows]
    for name, limit in pca.control_limits(0.05)._asdict().items():
        assert 0.04 < np.mean(getattr(pca, name)(data[20_000:]) > limit) < 0.06


@pytest.mark.parametrize("index", [[2, 0, 3, 1], slice(1, None), slice(2), slice(-1)], ids=str)
def test_indexing_each_attribute_in_turn(index):
    names = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]
    fitted = PCA(4).fit(X)
    for order in (names, names[::-1]):
        pca = copy.copy(fitted)
        for name in order:
            setattr(pca, name, getattr(pca, name)[index])
        for name in names:
            assert_array_equal(getattr(pca, name), getattr(fitted, name)[index])


@pytest.mark.parametrize("keep", [[True, True, False, False], [True, False, True, False]])
def test_a_mask_applied_to_what_was_read_first(keep):
    pca = PCA(4, whiten=True).fit(X)
    scores, shares = pca.transform(X), pca.explained_variance_ratio_
    pca.components_, pca.explained_variance_ = pca.components_[keep], pca.explained_variance_[keep]
    assert_allclose(pca.transform(X), scores[:, keep], atol=1e-13)
    assert_array_equal(pca.explained_variance_ratio_, shares[keep])


@pytest.mark.parametrize("edit", EDITS)
def test_edited_models_take_sparse_rows(edit):
    pca = edited(PCA(4, whiten=True, scale=True).fit(scipy.sparse.csr_array(X)), edit)
    rows = X[:, : pca.n_features_in_]
    assert_allclose(pca.transform(scipy.sparse.csr_array(rows)), pca.transform(rows), atol=1e-11)


def test_fewer_components_and_then_more():
    pca = PCA(4, whiten=True).fit(X)
    axes, scores = pca.components_, pca.transform(X)
    for count in (2, 0, 3, 4):
        pca.components_ = axes[:count]
        assert len(pca.explained_variance_) == len(pca.singular_values_) == count
        assert_allclose(pca.transform(X), scores[:, :count], atol=1e-13)
    pca.n_components_ = 1
    assert pca.control_limits() == PCA(4).fit(X).truncate(1).control_limits()


@pytest.mark.parametrize("wrap", [pd.DataFrame, np.ndarray.tolist, np.asarray])
def test_assigned_frames_and_lists(wrap):
    pca = PCA(4).fit(X)
    scores, pca.components_ = pca.transform(X), wrap(-pca.components_)
    pca.mean_, pca.n_components_ = pd.Series(pca.mean_), 2
    assert_allclose(pca.transform(X), -scores[:, :2], atol=1e-12)
    assert pca.rank_ == 2


def test_trailing_rows_drop_after_other_edits():
    for edit in ("choose", "damp", "rotate"):
        pca = edited(PCA(4, whiten=True).fit(X), edit)
        scores = pca.transform(X)
        if edit == "rotate":
            pca.explained_variance_ = pca.explained_variance_ * 4
            pca.n_components_, scores = 1, scores / 2
        else:
            pca.components_ = pca.components_[:1]
        assert_allclose(pca.transform(X), scores[:, :1], atol=1e-13)


def test_dropping_leading_rows_does_not_whiten_with_the_wrong_variances():
    pca = PCA(4, whiten=True).fit(X)
    pca.components_ = pca.components_[1:]
    results = [lambda p: p.transform(X[:1]), lambda p: p.score(X), lambda p: p.hotelling_t2(X)]
    check_refusals(pca, results, "3 rows, but explained_variance_ has 4")
    reason = "edit to components_, whose rows no longer match explained_variance_"
    check_refusals(pca, NEED_FITTED_VARIANCES, reason)
    pca.explained_variance_ = pca.explained_variance_[1:]
    assert_allclose(pca.transform(X).std(axis=0, ddof=1), 1)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [("rotate", "components_"), ("repeat", "components_"), ("rescale", "scale_")],
)
def test_other_axes_or_units_refuse_what_described_the_fit(edit, reason):
    pca = edited(PCA(4).fit(X), edit)
    check_refusals(pca, NEED_FITTED_AXES + NEED_FITTED_VARIANCES, f"edit to {reason}")
    check_refusals(pca, [longaxis.plot.scree], f"edit to {reason}")
    pytest.importorskip("sklearn", "1.9")  # Earlier ones display no attributes.
    assert "components_" in pca._repr_html_()


def test_edited_variances_and_mean_keep_the_distances_and_the_density():
    pca = edited(PCA(4).fit(X), "move")
    for result in NEED_FITTED_VARIANCES:
        result(pca)
    edited(pca, "damp")
    check_refusals(pca, NEED_FITTED_VARIANCES, "edit to explained_variance_")
    theirs = sklearn.decomposition.PCA(4).fit(X)
    theirs.mean_, theirs.explained_variance_ = pca.mean_, pca.explained_variance_
    assert_allclose(pca.score_samples(X), theirs.score_samples(X))
    expected = (theirs.transform(X) ** 2 / pca.explained_variance_).sum(axis=1)
    assert_allclose(pca.hotelling_t2(X), expected)


def test_an_assigned_noise_variance_is_not_passed_over():
    pca = PCA(4).fit(X)
    pca.noise_variance_ = 1.0
    check_refusals(pca, [lambda p: p.score(X)], "noise_variance_ that was assigned")
    del pca.noise_variance_
    assert pca.score(X) == PCA(4).fit(X).score(X)


def test_noise_stays_unwhitened_and_huge_variances_can_be_chosen():
    pca = PCA(whiten=True).fit(X[:, [0, 1, 1]])
    pca.components_, pca.explained_variance_ = pca.components_ * 2, pca.explained_variance_[::-1]
    assert not pca.transform(X[:, :3])[:, 0].any()
    pca = PCA(4, whiten=True).fit(X * 1e200)
    pca.components_, pca.explained_variance_ = pca.components_[1:], pca.explained_variance_[1:]
    assert_allclose(pca.transform(X * 1e200).std(axis=0, ddof=1), 1)


def test_editing_one_mean_keeps_the_digits_of_the_others():
    rows = (X + 1e5).astype("float32")
    pca = PCA(4).fit(rows)
    pca.components_[:, 0] = 0
    before = pca.transform(rows)
    pca.mean_[0] = 0
    assert_array_equal(pca.transform(rows), before)


def test_the_result_type_of_an_edited_model():
    rows = X.astype("float32")
    double, forced = PCA(4).fit(X), PCA(4, dtype="float32").fit(X)
    double.components_, forced.components_ = rows[:4], X[:4]
    assert double.transform(rows).dtype == np.float64
    assert forced.transform(X).dtype == np.float32


@pytest.mark.parametrize("fitted_on", [None, X[:, :3], X[:50]], ids=["new", "narrow", "same"])
def test_copying_scikit_learns_attributes_in_any_order(fitted_on):
    theirs = sklearn.decomposition.PCA(3, whiten=True).fit(X)
    learned = {name: value for name, value in vars(theirs).items() if name.endswith("_")}
    rng = np.random.default_rng(0)
    for _ in range(8):
        pca = PCA(2, whiten=True) if fitted_on is None else PCA(whiten=True).fit(fitted_on)
        for name in rng.permutation(list(learned)):
            setattr(pca, name, learned[name])
        assert pca.n_components_ == 3
        assert_array_equal(pca.explained_variance_ratio_, theirs.explained_variance_ratio_)
        assert_allclose(pca.transform(X), theirs.transform(X), atol=1e-12)
    assert_allclose(pca.fit(X[:9]).singular_values_[:2], PCA(2).fit(X[:9]).singular_values_)


def test_a_model_of_assigned_attributes(tmp_path):
    pca = PCA()
    pca.components_ = [[1, 0, 0], [0, 1, 1]]
    with pytest.raises(NotFittedError, match="mean_ was not"):
        pca.transform(X[:, :3])
    pca.mean_ = None
    expected = X[:, :3] @ np.transpose(pca.components_)
    assert_allclose(pca.transform(scipy.sparse.csr_array(X[:, :3])), expected)
    refused = [*NEED_FITTED_AXES, *NEED_FITTED_VARIANCES, lambda p: p.partial_fit(X[:, :3])]
    check_refusals(pca, refused, "assigned without one")
    pca.feature_names_in_, frame = ["a", "b", "c"], pd.DataFrame(X[:, :3], columns=list("abc"))
    pca.save(tmp_path / "m")
    for other in (pca.to("cpu"), copy.deepcopy(pca), longaxis.load(tmp_path / "m")):
        assert_allclose(other.transform(frame), expected)
        assert list(other.set_output(transform="pandas").transform(frame)) == ["pca0", "pca1"]
        with pytest.raises(ValueError, match="same order"):
            other.transform(frame[["b", "a", "c"]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *itertools.product(EDITABLE, [np.full(6, np.nan), "text", np.ones((2, 2, 2))]),
        *[("mean_", [0.0]), ("scale_", np.ones(5)), ("scale_", np.zeros(6))],
        *[("components_", np.ones(6)), ("components_", np.ones((2, 5))), ("components_", None)],
        *[("explained_variance_", -np.ones(4)), ("explained_variance_", np.full(4, np.inf))],
    ],
)
def test_a_bad_value_is_named_at_use(name, value, tmp_path):
    pca = PCA(4).fit(X)
    setattr(pca, name, value)
    uses = [lambda p: p.transform(X[:1]), lambda p: p.save(tmp_path / "m"), lambda p: p.score(X)]
    check_refusals(pca, uses, name)
    assert pca._repr_html_()
    delattr(pca, name)
    check_map(pca)


def test_one_row_needs_no_pass_and_never_sees_a_stale_map(monkeypatch):
    pca, row = edited(PCA(4).fit(X), "rotate"), X[:1]
    pca.components_ = np.asfortranarray(pca.components_)
    monkeypatch.setattr(PCA, "_scores", None)
    steps = [
        lambda: pca.components_.__imul__(2),
        lambda: setattr(pca, "mean_", 0),
        lambda: setattr(pca, "components_", np.array(pca.components_, order="C")),
        lambda: pca.components_.resize((2, 6), refcheck=False),
        lambda: vars(pca).update(mean_=X[5]),
        lambda: delattr(pca, "components_"),
        lambda: pca.partial_fit(X[:50] * 2),
    ]
    for step in steps:
        pca.transform(row)
        step()
        assert_allclose(pca.transform(row), (row - pca.mean_) @ pca.components_.T)


def test_threads_read_and_transform_a_stream_at_once():
    expected = PCA(4).fit(X).transform(X)

    def work(pca, i):
        getattr(pca, EDITABLE[i % 4])
        return (copy.deepcopy(pca) if i % 3 else pca).transform(X[i : i + 1])

    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(work, [PCA(4).partial_fit(X)] * 24, range(24)))
    assert_allclose(np.vstack(scores), expected[:24], atol=1e-10)


def test_a_subclass_that_rotates_after_its_fit():
    class Rotated(PCA):
        def fit(self, X, y=None):
            super().fit(X)
            self.loadings_ = TURN @ self.loadings_
            self.components_ = TURN @ self.components_
            return self

    pca = Rotated(4).fit(X[:20]).fit(X)
    assert_allclose(pca.loadings_, TURN @ PCA(4).fit(X).loadings_)
    check_map(pca)


def test_a_failed_fit_leaves_a_new_estimator_unfitted():
    for data in (X * np.nan, X[:2], iter([X, X[:, :2]]), iter([X[:2]])):
        pca = PCA(4)
        with pytest.raises(ValueError, match=r"."):
            pca.fit(data)
        assert vars(pca) == vars(PCA(4))
