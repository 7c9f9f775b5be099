"""The work that stacks and gaps give a card. These are counts from the double, never timings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA, fit_stack
from longaxis.backends import stack as stack_arithmetic
from longaxis.backends.cuda import CudaBackend
from longaxis.errors import DeviceError
from longaxis.fit.stacks import batch_solvers, batches
from tests.cuda.double import cupy
from tests.cuda.test_work import counted
from tests.support.oracle import EPS64
from tests.test_gaps import gappy
from tests.test_stack_weights import padded
from tests.test_stacks import check_stack, mixed


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def thin(total, rows, width):
    """Of rank 1 but for rounding, which makes each fail the covariance route."""
    X = noise(total, rows + 1, width)
    return X[:, 1:, :1] * X[:, :1, :]


def watch(monkeypatch, linalg, name, fails=lambda batch: False):
    """The lengths of the batches that this routine gets."""
    routine, lengths = getattr(linalg, name), []

    def watched(batch, *arguments, **options):
        if batch.ndim == 3:
            lengths.append(len(batch))
            if fails(batch):
                raise np.linalg.LinAlgError("no convergence")
        return routine(batch, *arguments, **options)

    monkeypatch.setattr(linalg, name, watched)
    return lengths


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize("place", ["cupy", "torch-generic"])
def test_batches_are_bounded(machine, monkeypatch, name, place):
    machine.cards[0].size, X = 80 * 10**9, thin(40_000, 3, 2)
    if place == "cupy":
        lengths, given = watch(monkeypatch, cupy.linalg, name), cupy.asarray(X)
    else:
        given = pytest.importorskip("torch").tensor(X)
        lengths = watch(monkeypatch, pytest.importorskip("array_api_compat.torch.linalg"), name)
        monkeypatch.setattr("longaxis.backends.libraries.is_cpu", lambda _: False)
    result = fit_stack(given)
    assert lengths == [stack_arithmetic.LARGEST_BATCH] * 2 + [40_000 - 2**15]
    check_stack([part[::1999] for part in result], X[::1999])


@pytest.mark.parametrize("size", [2**23, 2**26])
def test_the_workspace_fits_the_card(machine, size):
    machine.cards[0].size, X = size, thin(20_000, 3, 2)
    result = fit_stack(X, device="cuda")
    assert machine.cards[0].peak <= size / 2
    check_stack([part[::1999] for part in result], X[::1999])


def test_an_svd_that_fails_costs_only_its_matrix(machine, monkeypatch):
    X, alone, fit_one = thin(64, 30, 3), [], batches._fit_one
    X[41] *= 1e6
    lengths = watch(monkeypatch, cupy.linalg, "svd", lambda batch: abs(batch.get()).max() > 1e4)
    monkeypatch.setattr(batches, "_fit_one", lambda t, *a: alone.append(t) or fit_one(t, *a))
    check_stack(fit_stack(cupy.asarray(X)), X)
    assert [table._array.get().tolist() for table in alone] == [X[41].tolist()]
    assert sum(lengths) <= 3 * len(X)


@pytest.mark.parametrize("shape", [(30, 3), (5, 40)], ids=str)
def test_an_eigh_that_fails_costs_only_its_matrix(machine, monkeypatch, shape):
    X, redone, by_svd = noise(64, *shape), [], batch_solvers.by_svd
    X[41] *= 1e6
    watch(monkeypatch, cupy.linalg, "eigh", lambda batch: batch.get().max() > 1e8)
    monkeypatch.setattr(
        batch_solvers, "by_svd", lambda s, *a: redone.append(s.array) or by_svd(s, *a)
    )
    monkeypatch.delattr(batches, "_fit_one")
    check_stack(fit_stack(cupy.asarray(X)), X)
    assert [array.get().tolist() for array in redone] == [X[41:42].tolist()]


@pytest.mark.parametrize("fault", ["status", "nan"])
def test_a_broken_svd_is_no_answer(machine, fault):
    machine.faults["svd"] = fault
    with pytest.raises(DeviceError, match="factorisation on cuda:0"):
        fit_stack(cupy.asarray(thin(4, 30, 3)))


@pytest.mark.parametrize("shape", [(30, 3), (600, 4), (5, 40), (50, 40)], ids=str)
def test_failed_matrices_are_factorised_together(machine, monkeypatch, shape):
    monkeypatch.delattr(batches, "_fit_one")
    few, many = cupy.asarray(thin(2, *shape)), cupy.asarray(X := thin(200, *shape))
    check_stack([part[::40] for part in fit_stack(many)], X[::40])
    little, much = (counted(machine, lambda X=X: fit_stack(X)) for X in (few, many))
    assert much["looped"] == 0
    assert much["launches"] <= little["launches"] + 2
    assert much["waits"] == little["waits"]


@pytest.mark.parametrize("shape", [(4, 3), (30, 3), (20_000, 3), (680, 96)], ids=str)
@pytest.mark.parametrize("smallest", [1, 1e-160, 1e-300])
def test_the_batched_qr_is_backward_stable(machine, shape, smallest):
    X = mixed(*shape, "float64") * np.geomspace(smallest, 1, shape[1])
    given = cupy.asarray(X)
    triangles = CudaBackend(0).stack(given).triangles(given).get()
    assert (given.get() == X).all()
    assert not np.tril(triangles, -1).any()
    for matrix, triangle in zip(X, triangles, strict=True):
        unit = np.longdouble(abs(matrix).max() or 1)
        exact, found = ((each / unit).T @ (each / unit) for each in (matrix, triangle))
        assert abs(found - exact).max() <= 20 * EPS64 * np.linalg.norm(exact.astype(float), 2)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("shape", [(2, 1), (4, 3), (1100, 5), (40, 17), (90, 40)], ids=str)
def test_the_contract_without_tolerance(machine, shape, center):
    X = mixed(*shape, "float64")
    check_stack(fit_stack(cupy.asarray(X), center=center, tol=0), X, center, tol=0)


def test_the_sign_rule_is_that_of_the_cpu(machine):
    X = noise(500, 5, 1) * [-1, 1] + noise(500, 1, 2)
    assert_allclose(fit_stack(cupy.asarray(X)).components.get(), fit_stack(X).components)


def test_subnormal_results_are_kept(machine):
    for size in (1e-42, 1e-20):
        X = (noise(20, 12, 3) * size).astype("float32")
        found, expected = fit_stack(cupy.asarray(X)), fit_stack(X)
        for name in ("singular_values", "explained_variance", "mean"):
            assert_allclose(getattr(found, name).get(), getattr(expected, name), 1e-6, 2e-45)


def test_rows_with_gaps_are_factorised_together_and_once(machine):
    X = noise(400, 280)
    pca, rows = PCA(270).fit(X).set_params(missing="impute"), X[:12].copy()
    rows[:, :3] = np.nan
    given, expected = cupy.asarray(rows), pca.score_samples(rows)
    work = counted(machine, lambda: assert_allclose(pca.score_samples(given).get(), expected))
    assert (work["factorised"], work["looped"]) == (len(rows), 0)


def test_a_component_with_less_variance_than_the_noise(machine):
    X, complete = gappy(200, 8)
    pca = PCA(3).fit(complete).set_params(missing="impute")
    pca.explained_variance_[2] = pca.noise_variance_ / 2
    assert_allclose(pca.score_samples(cupy.asarray(X)).get(), pca.score_samples(X))


def test_rows_with_over_256_gaps_are_factorised_together_and_once(machine):
    X = noise(400, 280)
    pca, rows = PCA(2, missing="impute").fit(X), X[:12].copy()
    rows[:, :270] = np.nan
    given, expected = cupy.asarray(rows), pca.impute(rows)
    work = counted(machine, lambda: assert_allclose(pca.impute(given).get(), expected))
    assert (work["factorised"], work["looped"]) == (len(rows), 0)


@pytest.mark.parametrize("widest_full", [2048, 0], ids=["full", "factors"])
def test_gaps_leave_no_long_sum_to_a_few_thread_blocks(machine, monkeypatch, widest_full):
    monkeypatch.setattr("longaxis.fit.gaps.rows.WIDEST_FULL", widest_full)
    machine.cards[0].size = 80 * 10**9
    X, pca = cupy.asarray(gappy(100_000, 4, share=0.02)[0]), PCA(1, missing="impute", tol=1e-3)
    work = counted(machine, lambda: (pca.fit_transform(X), pca.impute(X), pca.score_samples(X)))
    assert ("full" in pca.report_.reason) == bool(widest_full)
    assert machine.crowding <= 32 * 2048
    assert work["looped"] == 0


@pytest.mark.parametrize("shape", [(30, 3), (6, 40), (110, 100)], ids=str)
def test_weights_and_scaling(route, shape):
    X, weights = padded(mixed(*shape, "float64")[:6], "sampling")
    result = fit_stack(
        route.put(X), 2, sample_weight=route.put(weights), scale=True, device=route.device
    )
    check_stack(result, X, weights=weights, scale=True)
