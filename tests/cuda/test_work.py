"""How much work a call gives the card. These are counts from the double, and never timings.

The large inputs are a small tile, repeated. The fit sees their true shape, and each pass runs dry
over that shape to be counted. Its result is that of the tile times the repeats, so the planner
and the solvers do just what they would do on the whole.
"""

import mmap
import operator
import sys
from collections import Counter

import numpy as np
import pytest
import scipy.sparse

from bench.case import Case, Data
from bench.contenders import job_for
from longaxis import PCA
from longaxis.backends.cuda import CudaBackend
from longaxis.runners.cuda import CudaRunner
from longaxis.tables.dense import DenseTable
from tests.cuda.double import cupy, sparse
from tests.cuda.double.arrays import fresh
from tests.support.oracle import check_fit
from tests.support.problems import conditioned, falling


def set_up(machine, monkeypatch, card):
    machine.cards[0].float64_ratio = 64 if card == "slow float64" else 2
    for setting in ("rounds_to_integers", "purifies"):
        monkeypatch.setattr(CudaBackend, setting, card == "integers")


def counted(machine, call):
    machine.work, machine.crowding, machine.downloaded = Counter(), 0, 0
    call()
    return machine.work.copy()


def tile_of(width, rows=1000):
    """As in the benchmark: variances that fall as 1/i, and means as large as the deviations."""
    rng, rank = np.random.default_rng(0), min(rows, width)
    left = np.linalg.qr(rng.standard_normal((rows, rank)))[0] / np.sqrt(np.arange(1, rank + 1))
    tile = left.astype(np.float32) @ rng.standard_normal((rank, width), np.float32)
    return tile / tile.std() + rng.standard_normal(width, np.float32)


def fit_repeated(machine, tile, rows, count):
    """The model and the work."""
    machine.cards[0].size = 80 * 10**9
    # Memory that cannot be written takes no room.
    pages = mmap.mmap(-1, rows * tile[0].nbytes, mmap.MAP_PRIVATE, mmap.PROT_READ)
    hollow = fresh(np.frombuffer(pages, tile.dtype).reshape(rows, -1), copy=False)
    on_card, fold, on_host = cupy.asarray(tile), CudaRunner.fold, DenseTable._on_host

    def repeated_fold(runner, table, job):
        machine.dry = True
        fold(runner, table, job)
        machine.dry, work = False, machine.work.copy()
        parts = fold(runner, DenseTable(on_card, runner, table.stored), job)
        # The fourth part of a Gram pass holds each column's peak, which is no sum.
        repeats = [rows // len(tile)] * 3 + [1]
        parts, machine.work = tuple(map(operator.mul, parts, repeats)), work
        return parts

    def sample(table, chosen):
        return on_host(table, chosen) + tile[np.arange(rows)[chosen] % len(tile)]

    pca = PCA(count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CudaRunner, "fold", repeated_fold)
        patch.setattr(DenseTable, "_on_host", sample)
        return pca, counted(machine, lambda: pca.fit(hollow))


@pytest.mark.parametrize(
    ("rows", "width", "count", "card", "budget"),
    [
        (10_000_000, 128, 16, "integers", {"bytes": 22e9, "launches": 140, "waits": 15}),
        # Each product of two entries takes four of their digits.
        (2_000_000, 1024, 64, "integers", {"bytes": 44e9, "flops": 11e12, "waits": 18}),
        (10_000_000, 128, 16, "fast float64", {"bytes": 26e9}),
        (2_000_000, 1024, 64, "fast float64", {"bytes": 47e9, "flops": 2.4e12}),
        (200_000, 8192, 50, "fast float64", {"bytes": 170e9, "launches": 1500, "waits": 60}),
        # Slow float64 leaves float32 in slabs, whose stacked product copies each block.
        (10_000_000, 128, 16, "slow float64", {"bytes": 34e9}),
        (2_000_000, 1024, 64, "slow float64", {"bytes": 84e9, "flops": 4.2e12}),
        (200_000, 8192, 50, "slow float64", {"bytes": 170e9, "launches": 1500, "waits": 60}),
    ],
)
def test_budgets(machine, monkeypatch, rows, width, count, card, budget):
    """`pytest -rP` prints the counts."""
    set_up(machine, monkeypatch, card)
    tile = tile_of(width)
    pca, work = fit_repeated(machine, tile, rows, count)
    print(dict(work))
    assert not {name: work[name] for name in budget if work[name] > budget[name]}
    assert work["bytes"] > pca.report_.passes * rows * tile[0].nbytes
    centred = tile - tile.mean(axis=0, dtype=float)
    squares = np.linalg.eigvalsh(centred @ centred.T)[::-1][:count] * (rows // len(tile))
    np.testing.assert_allclose(pca.singular_values_.get(), np.sqrt(squares), rtol=1e-4)


@pytest.mark.parametrize(
    ("card", "route"),
    [
        ("integers", "16-bit integers, its leading eigenpairs only"),
        ("fast float64", "float64 with long sums"),
        ("slow float64", "float32"),
    ],
)
def test_the_main_job_takes_one_pass_in_what_suits_the_card(machine, monkeypatch, card, route):
    set_up(machine, monkeypatch, card)
    pca, _ = fit_repeated(machine, tile_of(784), 70_000, 50)
    assert pca.report_.reason == f"Gram matrix in {route}: meets the contract."


@pytest.mark.parametrize("ratio", [2, 64])
def test_a_repeated_tile_counts_as_the_real_thing(machine, monkeypatch, ratio):
    monkeypatch.setattr(CudaRunner, "block_bytes", 2**18)
    machine.cards[0].float64_ratio, tile = ratio, tile_of(48)
    whole = cupy.asarray(np.tile(tile, (20, 1)))
    PCA(1).fit(whole[:10])
    real = counted(machine, lambda: PCA(4).fit(whole))
    assert fit_repeated(machine, tile, 20_000, 4)[1] == real


def test_the_double_counts_hidden_copies(machine):
    stack = cupy.zeros((4, 100, 8), np.float32)
    work = counted(machine, lambda: cupy.swapaxes(stack, 1, 2) @ stack)
    assert work == {"bytes": 4 * stack.nbytes + 4 * 64 * 4, "flops": 2 * 400 * 64, "launches": 2}


@pytest.mark.parametrize("ratio", [2, 64])
def test_no_long_sum_is_left_to_a_few_thread_blocks(machine, ratio):
    machine.cards[0].float64_ratio = ratio
    X = cupy.asarray(falling(600_000, 4).astype(np.float32))
    counted(machine, lambda: PCA(2).fit_transform(X))
    assert machine.crowding <= 32 * 2048
    X.mean(axis=0)
    assert machine.crowding == X.size


@pytest.mark.parametrize("name", ["cuML or its recipe (GPU)", "CuPy with syrk (GPU)"])
def test_the_baselines_waste_nothing(machine, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "cuml", None)
    X = cupy.asarray(tile_of(16, 20_000))
    work = counted(machine, job_for(name, Case(Data(*X.shape), 2), X).run)
    assert machine.crowding == 0
    assert work["bytes"] < 4.2 * X.nbytes


@pytest.mark.parametrize("condition", [3, 1e9])
def test_a_stream_downloads_no_square_matrix_until_it_is_read(machine, monkeypatch, condition):
    monkeypatch.setattr(DenseTable, "sample_rows", 8)
    X, pca = conditioned(3000, 100, condition) + 1, PCA(5)
    for batch in np.split(X, 6):
        counted(machine, lambda batch=batch: pca.partial_fit(cupy.asarray(batch)))
        assert machine.downloaded < 8 * 100**2 / 2
    check_fit(pca, X)


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_sparse_blocks_are_long_and_add_no_waits(machine, monkeypatch, solver):
    X = scipy.sparse.random_array((70_000, 24), density=0.1, rng=0) * np.geomspace(1, 0.01, 24)
    data, pca = sparse.csr_array(X), PCA(2, svd_solver=solver)
    pca.fit(data)
    whole = counted(machine, lambda: pca.fit_transform(data))
    check_fit(pca, X.toarray())
    monkeypatch.setattr(CudaRunner, "block_bytes", 2**18)
    cut = counted(machine, lambda: pca.fit_transform(data))
    assert cut["launches"] > 2 * whole["launches"]
    assert cut["waits"] == whole["waits"]
