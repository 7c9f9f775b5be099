"""The selector: cheap routes for easy data, and memory that does not follow the data."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_digits

from longaxis import PCA
from longaxis.api.parameters import read_settings
from longaxis.backends.host import host_backend
from longaxis.fit import engine, planner
from longaxis.matrix.survey import Data
from longaxis.matrix.weights import read_weights
from longaxis.runners.runner import Resources
from longaxis.tables.intake import open_table
from longaxis.tables.table import Request
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit


def route(pca):
    return pca.report_.solver, pca.report_.passes


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "kind", ["gaussian", "offset", "sorted", "flags", "ratings", "constant_columns"]
)
def test_easy_data_takes_one_pass(place, kind, dtype):
    X = problems.make(kind, 5000, 24).astype(dtype)
    assert route(PCA(5, device=place.device).fit(place.put(X))) == ("covariance_eigh", 1)


def test_conditioning_is_that_of_the_components_asked_for():
    X = problems.with_spectrum(3000, 40, [10, 8, 6, 4, 2, *np.geomspace(1e-3, 1e-12, 35)])
    few, every = PCA(5).fit(X), PCA().fit(X)
    assert route(few) == ("covariance_eigh", 1)
    assert route(every) == ("refined", 2)
    assert few.report_.condition == pytest.approx(5)
    assert every.report_.condition == pytest.approx(1e13, rel=0.01)
    assert "too large; then refinement" in every.report_.reason


def test_float32_escalates_to_float64_first():
    pca = PCA().fit(problems.conditioned(3000, 20, 1e3).astype("float32"))
    assert route(pca) == ("covariance_eigh", 2)
    assert "float64: meets" in pca.report_.reason


def test_constant_columns_and_the_null_of_wide_data_cost_no_pass():
    assert route(PCA().fit(load_digits().data)) == ("covariance_eigh", 1)
    assert PCA().fit(problems.falling(30, 500)).report_.solver == "covariance_eigh"


def test_only_inaccurate_directions_are_refined():
    X = problems.falling(3000, 30)
    X[:, 7] = X[:, 3] + X[:, 5]
    pca = PCA().fit(X)
    assert "refinement of 1 of 30" in pca.report_.reason
    assert pca.rank_ == 29
    check_fit(pca, X)


def test_tol_moves_the_route():
    X = problems.conditioned(2000, 10, 1e5)
    assert route(PCA(tol=1e-2).fit(X)) == ("covariance_eigh", 1)
    assert route(PCA(tol=0).fit(X)) == ("full", 1)


def test_report_prints_as_a_short_table():
    lines = repr(PCA(2).fit(problems.falling(100, 4)).report_).splitlines()
    assert [line.split()[0] for line in lines] == [
        "solver",
        "device",
        "kernels",
        "passes",
        "condition",
        "digits",
        "axis",
        "reason",
    ]
    assert lines[5].split()[1] == "13"


def test_no_cliff_between_neighbouring_shapes():
    def first_cost(size, count):
        X = np.broadcast_to(np.float32(1), (20_001, size))
        table, weights = open_table(X, Request(Resources())), read_weights(None, len(X))
        goal = engine.set_goal(read_settings(PCA(count)), weights.totals, table.layout, X.dtype)
        problem = planner.describe(
            engine.open_matrix(Data(table, weights, True, False), goal), goal, 0
        )
        return planner.plan("auto", problem._replace(memory=2**40)).steps[0].cost()

    for count in (2, 20, 100):
        costs = [first_cost(int(size), count) for size in np.geomspace(100, 20_000, 300)]
        assert all(0.8 < b / a < 1.25 for a, b in itertools.pairwise(costs))


LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "strided": lambda X: X[::-1, ::2],
    "bytes": lambda X: (X * 255).astype("uint8"),
    "half": lambda X: X.astype("float16"),
    "big-endian": lambda X: X.astype(">f4"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "options", [{}, {"svd_solver": "full"}, {"scale": True, "dtype": "float32"}]
)
@pytest.mark.usefixtures("two_workers")
def test_memory_limit_holds_and_the_input_is_never_copied(layout, options):
    X = LAYOUTS[layout](np.random.default_rng(0).random((200_000, 40), dtype="float32"))
    assert peak_bytes(lambda: PCA(3, memory_limit="3MB", **options).fit(X)) < 3e6 < X.nbytes


def test_memory_does_not_grow_with_the_rows():
    X = np.random.default_rng(0).random((1_000_000, 32), dtype="float32")
    assert peak_bytes(lambda: PCA(3).fit(X)) < 1.2 * peak_bytes(lambda: PCA(3).fit(X[:524_288]))


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_svd", "refined"])
def test_wide_data_builds_no_matrix_of_its_width(solver):
    X = np.random.default_rng(0).random((100, 250_000), dtype="float32")
    pca = PCA(3, svd_solver=solver, memory_limit="48MB")
    assert peak_bytes(lambda: pca.fit(X)) < 48e6 < X.nbytes
    np.testing.assert_allclose(
        pca.transform(X).var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-4
    )


def test_work_that_cannot_fit_is_refused_before_it_starts():
    huge = np.broadcast_to(np.float32(1), (3_000_000, 2_000_000))
    with pytest.raises(MemoryError, match=r"needs [\d.,]+ TB.*n_components"):
        PCA().fit(huge)
    with pytest.raises(MemoryError, match=r"full route, needs 20 MB, and memory_limit is 1 MB"):
        PCA(2, svd_solver="full", memory_limit="1MB").fit(huge[:1000, :500])


def test_a_memory_limit_moves_the_route():
    X = problems.falling(1500, 600)
    pca = PCA(3, memory_limit="8MB").fit(X)
    assert pca.report_.solver == "randomized"
    check_fit(pca, X)


@pytest.mark.skipif(not host_backend().has_integer_products, reason="needs the 16-bit pass")
def test_the_other_eigenvectors_can_spare_a_second_pass(monkeypatch):
    units = np.exp(0.7 * np.random.default_rng(0).standard_normal(256))
    X = (problems.falling(6000, 256) * units).astype("float32")
    pca = PCA(60).fit(X)
    assert route(pca) == ("covariance_eigh", 1)
    check_fit(pca, X)
    monkeypatch.setattr("longaxis.solvers.covariance._SECOND_LOOK", 0)
    assert route(PCA(60).fit(X)) == ("covariance_eigh", 2)
