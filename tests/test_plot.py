"""What the plots draw: positions, text and pixels."""

import io
import sys
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import NotFittedError

import longaxis
from longaxis import PCA, plot

matplotlib.use("Agg")
WINE = load_wine()
X = WINE.data
AWKWARD = ["$x^$", "_hidden", r"$\nonsense$", "a & b"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def pca():
    return PCA(5, scale=True).fit(X)


def dots(ax):
    return [layer for layer in ax.collections if isinstance(layer, PathCollection)]


def points(ax):
    return np.concatenate([layer.get_offsets() for layer in dots(ax)])


def arrows(ax):
    """Start and tip of each. matplotlib has a public setter for them, but no getter."""
    return np.array([patch._posA_posB for patch in ax.patches])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colour_at(ax, point):
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    x, y = ax.transData.transform(point)
    return pixels[int(len(pixels) - y), int(x), :3] / 255


def assert_legible(ax):
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_visible()]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*box.p0) and ax.bbox.contains(*box.p1) for box in boxes)
    return [text.get_text() for text in ax.texts if text.get_visible()]


def test_scree_shows_shares_and_their_sum(pca):
    ax = plot.scree(pca)
    shares = pca.explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.figure.axes[1].lines[0].get_xydata(), np.c_[1:6, shares.cumsum()])
    assert sorted(legend(ax)) == ["cumulative", "share"]
    assert len(plot.scree(pca, top=2).patches) == 2


def test_scree_of_many_components():
    pca = PCA().fit(np.random.default_rng(0).normal(size=(200, 100)))
    (steps,) = plot.scree(pca).patches
    np.testing.assert_allclose(steps.get_data().values, pca.explained_variance_ratio_)


@pytest.mark.parametrize("whiten", [False, True])
def test_scores_are_those_of_transform(whiten):
    pca = PCA(scale=True, whiten=whiten).fit(X)
    ax = plot.scores(pca, X, components=(2, 0))
    np.testing.assert_allclose(points(ax), pca.transform(X)[:, [2, 0]], atol=1e-12)
    suffix = ", whitened" * whiten
    assert (ax.get_xlabel(), ax.get_ylabel()) == (f"PC3 (11.1%){suffix}", f"PC1 (36.2%){suffix}")


def test_each_point_has_its_class_colour_in_the_legend(pca):
    labels = WINE.target_names[WINE.target]
    ax = plot.scores(pca, X, pd.Series(labels, name="cultivar"))
    ax.figure.canvas.draw()
    assert ax.get_legend().get_title().get_text() == "cultivar"
    key = dict(zip(legend(ax), ax.get_legend().legend_handles, strict=True))
    drawn = dots(ax)[0].get_facecolors()[points(ax)[:, 0].argsort()]
    expected = [key[label].get_color() for label in labels[pca.transform(X)[:, 0].argsort()]]
    np.testing.assert_allclose(drawn, expected)
    assert len(np.unique(drawn, axis=0)) == 3


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([10, 2, 2, 10], ["2", "10"]),
        (np.array([True, False, True, True]), ["False", "True"]),
        (np.array([1.0, 2.0, np.nan, 1.0]), ["1", "2", "(missing)"]),
        (["b", None, "a", np.nan], ["a", "b", "(missing)"]),
        (pd.Categorical(["low", "high"] * 2, ["low", "mid", "high"]), ["low", "high"]),
        ([None] * 4, ["(missing)"]),
        (pd.Series(["b", pd.NA, "a", "a"], dtype="string"), ["a", "b", "(missing)"]),
        (pd.Series([0.5, 0.25, 0.5, 0.5], dtype="category"), ["0.25", "0.5"]),
        (np.ma.array([1, 2, 3, 1], mask=[0, 0, 1, 0]), ["1", "2", "(missing)"]),
        (np.array(["2020-01-02", "NaT"] * 2, "datetime64[ns]"), ["2020-01-02", "(missing)"]),
    ],
)
def test_classes(pca, labels, expected):
    ax = plot.scores(pca, X[:4], labels)
    assert legend(ax) == expected
    assert len(points(ax)) == 4


def test_a_quantity_gets_a_colour_bar(pca):
    ax = plot.scores(pca, X, pd.Series(X[:, 0], name="alcohol"))
    (layer,) = dots(ax)
    by_score = layer.get_array()[points(ax)[:, 0].argsort()]
    np.testing.assert_array_equal(by_score, X[pca.transform(X)[:, 0].argsort(), 0])
    assert layer.colorbar.ax.get_ylabel() == "alcohol"
    assert layer.get_clim() == (X[:, 0].min(), X[:, 0].max())
    assert ax.get_legend() is None


def test_continuous_overrides_the_choice(pca):
    assert dots(plot.scores(pca, X, WINE.target, continuous=True))[0].colorbar is not None
    ax = plot.scores(pca, X, np.arange(len(X)), continuous=False)
    assert legend(ax)[-1] == "and 138 more"


def test_a_legend_fits_in_a_figure_without_a_layout(pca):
    ax = plot.scores(pca, X, ["a rather long class name"] * len(X), ax=pyplot.subplots()[1])
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 - 1 <= box.x0 < box.x1 <= ax.figure.bbox.x1


def test_a_large_cloud_hides_no_outlier_or_rare_class(monkeypatch):
    data = np.random.default_rng(0).normal(size=(200_000, 2))
    data[0], data[1] = 0, 40
    labels = np.arange(len(data)) == 0
    pca = PCA().fit(data)
    ax, scores = plot.scores(pca, data, labels), pca.transform(data)

    painted, draw = [], PathCollection.draw

    def counting(self, renderer):
        painted.append(len(self.get_offsets()))
        draw(self, renderer)

    monkeypatch.setattr(PathCollection, "draw", counting)
    ax.figure.canvas.draw()
    assert max(painted) < len(data) / 10
    assert len(points(ax)) == len(data)
    rare = ax.get_legend().legend_handles[1].get_color()[:3]
    np.testing.assert_allclose(colour_at(ax, scores[0]), rare, atol=0.02)
    assert colour_at(ax, scores[1])[0] < 0.7

    x, y = scores[2]
    ax.set(xlim=(x - 1e-3, x + 1e-3), ylim=(y - 1e-3, y + 1e-3))
    ax.figure.canvas.draw()
    assert colour_at(ax, scores[2])[0] < 0.7

    file = io.BytesIO()
    ax.autoscale()
    ax.figure.savefig(file, format="svg")
    assert file.tell() < 200_000


def test_sorted_classes_do_not_cover_each_other():
    data = np.random.default_rng(0).normal(size=(40_000, 2))
    ax = plot.scores(PCA().fit(data), data, np.repeat([0, 1], 20_000))
    ax.figure.canvas.draw()
    reds = [colour_at(ax, point)[0] > 0.55 for point in data[:400] / 3]
    assert 0.3 < np.mean(reds) < 0.7


@pytest.mark.parametrize("whiten", [False, True])
def test_biplot_points_times_arrows_rebuild_the_data(whiten):
    pca = PCA(2, scale=True, whiten=whiten).fit(X)
    ax = plot.biplot(pca, X)
    *names, caption = assert_legible(ax)
    columns = [int(name[1:]) for name in names]
    factor = float(caption.removeprefix("arrows: loadings × "))
    rebuilt = (pca.inverse_transform(pca.transform(X)) - pca.mean_) / pca.scale_
    assert sorted(columns) == list(range(13))
    assert not arrows(ax)[:, 0].any()
    products = points(ax) @ arrows(ax)[:, 1].T / factor
    np.testing.assert_allclose(products, rebuilt[:, columns], atol=1e-10)


def test_thirty_names_stay_apart_when_the_figure_is_resized():
    tumours = load_breast_cancer()
    pca = PCA(2, scale=True).fit(tumours.data)
    ax = plot.biplot(pca, tumours.data, names=tumours.feature_names)
    assert set(assert_legible(ax)[:-1]) == set(tumours.feature_names)
    ax.figure.set(size_inches=(3.5, 2.5), dpi=200)
    *names, caption = assert_legible(ax)
    assert caption.endswith(f"; {len(names)} of 30 variables named")


@pytest.mark.parametrize("top", [30, None])
def test_a_biplot_of_700_variables_names_the_longest_and_says_so(top):
    data = np.random.default_rng(0).normal(size=(50, 700))
    pca = PCA(2).fit(data)
    ax = plot.biplot(pca, data, top=top)
    *names, caption = assert_legible(ax)
    assert names[:10] == [f"x{i}" for i in np.argsort(-np.hypot(*pca.loadings_))[:10]]
    assert caption.endswith(f"; {len(names)} of 700 variables named")
    assert len(ax.patches) + len(ax.collections[1].get_segments()) == 700


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("scale", [False, True, np.array([2.0, 300.0])])
def test_axes_are_one_deviation_long_and_at_right_angles(scale, whiten):
    data = X[:, [0, 12]]
    pca = PCA(scale=scale, whiten=whiten).fit(data)
    ax = plot.axes(pca, data)
    assert [name[:3] for name in assert_legible(ax)[:2]] == ["PC1", "PC2"]
    starts, tips = arrows(ax).swapaxes(0, 1)
    np.testing.assert_array_equal(points(ax), data)
    np.testing.assert_allclose(starts, [data.mean(axis=0)] * 2)
    np.testing.assert_allclose(
        pca.transform(tips) / pca.transform(data).std(0, ddof=1), np.eye(2), atol=1e-9
    )
    first, second = ax.transData.transform(tips) - ax.transData.transform(starts)
    assert abs(first @ second) < 0.01 * np.hypot(*first) * np.hypot(*second)


def test_axes_of_wider_data_are_projected_on_the_named_columns():
    frame = pd.DataFrame(X, columns=WINE.feature_names)
    pca = PCA(3).fit(frame)
    ax = plot.axes(pca, frame, columns=("proline", 4), components=[2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("proline", "magnesium")
    np.testing.assert_array_equal(points(ax), X[:, [12, 4]])
    np.testing.assert_allclose(np.diff(arrows(ax)[0], axis=0)[0], pca.loadings_[2, [12, 4]])
    with pytest.raises(ValueError, match="same order"):
        plot.axes(pca, frame.iloc[:, ::-1])


CONTAINERS = {
    "pandas": lambda: pd.DataFrame(X, columns=WINE.feature_names),
    "polars": lambda: pytest.importorskip("polars").DataFrame(X),
    "sparse": lambda: sparse.csr_array(X),
    "torch": lambda: pytest.importorskip("torch").tensor(X, requires_grad=True),
    "dask": lambda: pytest.importorskip("dask.array").from_array(X, chunks=(50, -1)),
    "list": X.tolist,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("function", [plot.scores, plot.biplot, plot.axes])
def test_every_container_gives_the_same_picture(pca, function, container):
    data = CONTAINERS[container]()
    ax = function(PCA(5, scale=True).set_output(transform="pandas").fit(data), data)
    expected = function(pca, X)
    np.testing.assert_allclose(points(ax), points(expected), atol=1e-8)
    np.testing.assert_allclose(arrows(ax), arrows(expected), atol=1e-8)


def test_text_stays_text():
    frame = pd.DataFrame(X[:, :4], columns=AWKWARD)
    pca = PCA(scale=True).fit(frame)
    labels = pd.Series(np.resize([*AWKWARD, "two\nlines"], len(X)), name="$^$")
    ax = plot.biplot(pca, frame, labels)
    assert set(assert_legible(ax)[:-1]) == set(AWKWARD)
    assert set(legend(ax)) == {*AWKWARD, r"two\nlines"}
    ax = plot.axes(pca, frame, frame["$x^$"], columns=(0, 2))
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (AWKWARD[0], AWKWARD[2])


@pytest.mark.parametrize("function", [plot.scores, plot.biplot, plot.axes])
@pytest.mark.parametrize("data", [np.ones((5, 3)), np.c_[np.ones(5), np.arange(5)]])
def test_constant_columns(function, data):
    ax = function(PCA(scale=True).fit(data), data)
    ax.figure.canvas.draw()
    assert points(ax).shape == (5, 2)
    assert np.isfinite([ax.get_xlim(), ax.get_ylim()]).all()


def test_a_given_axes_is_used_and_returned(pca):
    first, *others = Figure().subfigures(1, 2)[0].subplots(4)
    assert plot.scree(pca, first) is first
    for ax, function in zip(others, [plot.scores, plot.biplot, plot.axes], strict=True):
        assert function(pca, X, WINE.target, ax=ax) is ax
        assert len(points(ax)) == len(X)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: plot.scree(X), TypeError, "fitted longaxis.PCA first, not numpy.ndarray"),
        (lambda p: plot.scree(PCA()), NotFittedError, "not fitted"),
        (lambda p: plot.scree(p, X), TypeError, "ax must be"),
        (lambda p: plot.scree(p, top=0), ValueError, "'top'"),
        (lambda p: plot.scores(p.truncate(1), X), ValueError, "needs two components"),
        (lambda p: plot.scores(p, X, components=(0, 5)), ValueError, "from 0 to 4"),
        (lambda p: plot.scores(p, X, components=(1, 1)), ValueError, "two different"),
        (lambda p: plot.scores(p, X, components=2), ValueError, "'components'"),
        (lambda p: plot.scores(p, X, [1, 2]), ValueError, "one label per row"),
        (lambda p: plot.scores(p, X[:1], ["a"], continuous=True), ValueError, "are numbers"),
        (lambda p: plot.scores(p, X[:, :3]), ValueError, "expecting 13 features"),
        (lambda p: plot.biplot(p, X, names=["a"]), ValueError, "13 names"),
        (lambda p: plot.axes(p, X, columns=("a", 1)), ValueError, "'columns'"),
        (lambda p: plot.axes(p, X * np.nan), ValueError, "NaN"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_figure(pca, call, error, message):
    with pytest.raises(error, match=message):
        call(pca)
    assert not pyplot.get_fignums()


def test_the_extra_is_named_when_matplotlib_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "longaxis.plot")
    monkeypatch.delattr(longaxis, "plot")
    with pytest.raises(ImportError, match=r"longaxis\[plot\]"):
        longaxis.plot.scree(None)


def test_the_running_sum_leaves_the_bars_their_height():
    pca = PCA().fit(np.random.default_rng(0).normal(size=(200, 25)))
    assert plot.scree(pca).get_ylim()[1] < 1.1 * pca.explained_variance_ratio_[0]


def test_the_circle_shows_correlations():
    pca = PCA(3).fit(X)
    ax = plot.circle(pca, components=(0, 2), names=WINE.feature_names)
    expected = np.corrcoef(X.T, pca.transform(X).T[[0, 2]])[:13, 13:]
    np.testing.assert_allclose(np.sort(arrows(ax)[:, 1], axis=0), np.sort(expected, axis=0))
    assert "proline" in assert_legible(ax)


def test_classes_differ_in_shape_and_get_ellipses():
    rng = np.random.default_rng(0)
    labels = np.arange(6000) % 2
    data = rng.normal(size=(6000, 2)) @ [[2, 1], [0, 1]] + 5 * labels[:, None] * [1, -1]
    pca = PCA().fit(data)
    ax = plot.scores(pca, data, labels, ellipses=0.9)
    assert [handle.get_marker() for handle in ax.get_legend().legend_handles] == ["o", "^"]
    assert len({id(path) for path in dots(ax)[0].get_paths()}) == len(ax.lines) == 2
    for label, outline in enumerate(ax.patches):
        on_unit = outline.get_patch_transform().inverted().transform(pca.transform(data[label::2]))
        assert np.mean(np.hypot(*on_unit.T) < 1) == pytest.approx(0.9, abs=0.02)
    with pytest.raises(ValueError, match="ellipses"):
        plot.scores(pca, data, ellipses=95)


def test_row_names_stay_text_and_apart(pca):
    ax = plot.scores(pca, pd.DataFrame(X[:4], AWKWARD), row_names=True)
    assert set(AWKWARD) <= set(assert_legible(ax))
    with pytest.raises(ValueError, match="4 names"):
        plot.scores(pca, X[:4], row_names=["a"])


def test_plots_take_a_rotation(pca):
    rotation = pca.truncate(4).rotate("promax").named(AWKWARD)
    ax = plot.scores(rotation, X, components=(2, 0))
    np.testing.assert_allclose(points(ax), rotation.transform(X)[:, [2, 0]], atol=1e-12)
    assert ax.get_ylabel().startswith("$x^$ (")
    heights = [bar.get_height() for bar in plot.scree(rotation).patches]
    np.testing.assert_allclose(heights, rotation.summary()["share"])
    for draw in (plot.scree, plot.circle, lambda r: plot.biplot(r, X), lambda r: plot.axes(r, X)):
        draw(rotation).figure.canvas.draw()


def test_scree_shows_why_parallel_analysis_kept_nothing():
    pca = PCA("parallel").fit(np.random.default_rng(0).normal(size=(100, 5)))
    assert pca.n_components_ == 0
    ax = plot.scree(pca)
    assert len(ax.patches) == 5
    assert ax.lines[0].get_ydata().tolist() == pca.report_.thresholds.tolist()
