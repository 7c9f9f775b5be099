"""What crosses the bus, what the card holds, and in which order."""

import ast
import gc
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from longaxis import PCA
from longaxis.backends.cuda import CudaBackend
from longaxis.runners import cuda, staging
from tests.cuda import double
from tests.cuda.double import cupy
from tests.cuda.double.machine import RaceError
from tests.support.oracle import check_fit
from tests.support.problems import conditioned, falling

shapes = pytest.mark.parametrize("shape", [(8000, 16), (16, 8000)], ids=["tall", "wide"])


def staged_bytes(machine):
    return sum(size for _, size in machine.staged)


@shapes
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_fit_transform_uploads_once_in_the_stored_type(machine, monkeypatch, shape, dtype):
    monkeypatch.setattr(cuda.CudaRunner, "block_bytes", 2**15)
    X = (falling(*shape) * 10 + 100).astype(dtype)
    pca = PCA(2, device="cuda")
    scores = pca.fit_transform(X)
    assert {kind for kind, _ in machine.staged} == {X.dtype}
    assert staged_bytes(machine) == X.nbytes
    assert len(machine.staged) > 4 >= machine.pinned_buffers
    assert_allclose(scores, pca.to("cpu").transform(X), atol=1e-4 * np.abs(scores).max())


@pytest.mark.parametrize("bound", ["card", "pool", "memory_limit"])
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("share", [0.33, 3], ids=["kept", "larger"])
def test_working_memory_stays_within_its_bound(machine, bound, solver, share):
    X = (conditioned(6000, 32, 1e4) + 100).astype(np.float32)
    card, size = machine.cards[0], int(X.nbytes / share)
    pca = PCA(4, svd_solver=solver, device="cuda")
    if bound == "memory_limit":
        pca.set_params(memory_limit=size)
    else:
        setattr(card, "size" if bound == "card" else "pool_limit", size)
    rows = pca.inverse_transform(pca.fit_transform(X))
    assert card.peak <= size
    check_fit(pca, X)
    assert_allclose(((rows - X) ** 2).sum(axis=1), pca.reconstruction_error(X), atol=1e-3)
    assert card.peak <= size


def test_the_stack_of_slab_products_stays_smaller_than_the_block(machine):
    # At this width, the products of all of a block's slabs would outweigh it four times.
    X, backend = np.random.default_rng(0).random((6000, 8), np.float32), CudaBackend(0)
    backend.slab_rows, block = 2, cupy.asarray(X)
    assert_allclose(backend.cross(block, block).get(), X.T @ X, rtol=1e-4)
    assert machine.cards[0].peak - X.nbytes <= X.nbytes * 2 / 3


def test_the_card_is_left_empty_without_the_garbage_collector(machine):
    gc.disable()
    try:
        pca = PCA(2, device="cuda").fit(X := falling(2000, 16))
        pca.transform(X)
        assert machine.cards[0].used < X.nbytes / 100
    finally:
        gc.enable()


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("offset", [0, 2**60])
def test_frames(machine, monkeypatch, library, offset):
    monkeypatch.setattr(cuda.CudaRunner, "block_bytes", 2**14)
    X = falling(5000, 3).astype(np.float32)
    counts = (X[:, 0] * 10).astype(np.int64)
    columns = {"a": X[:, 1], "b": X[:, 2], "c": counts + offset}
    pca = PCA(device="cuda").fit(pytest.importorskip(library).DataFrame(columns))
    check_fit(pca, np.column_stack([X[:, 1:], counts]))
    assert pca.report_.device == "cuda:0"


def test_host_tensors_come_back_as_host_tensors(machine):
    torch = pytest.importorskip("torch")
    X = torch.tensor(falling(500, 8), requires_grad=True).to(torch.bfloat16)
    pca = PCA(3, device="cuda")
    assert pca.fit_transform(X).device.type == pca.noise_variance_.device.type == "cpu"
    assert staged_bytes(machine) == 2 * X.numel()
    check_fit(pca, X.detach().float().numpy())


@pytest.mark.parametrize("solver", ["auto", "full", "refined", "randomized"])
def test_data_on_the_card_stays_there_and_blocks_add_no_waits(machine, monkeypatch, solver):
    X = cupy.asarray(falling(8000, 16) + 100)
    card, counts = machine.cards[0], []
    for block_bytes in (2**16, 2**18):
        monkeypatch.setattr(cuda.CudaRunner, "block_bytes", block_bytes // 4)
        machine.work["waits"] = machine.uploaded = machine.downloaded = card.operations = 0
        PCA(2, svd_solver=solver).fit_transform(X)
        assert machine.uploaded + machine.downloaded < X.nbytes / 10
        assert card.peak < 2 * X.nbytes
        counts.append((machine.work["waits"], card.operations))
    (waits, operations), (fewer_waits, fewer_operations) = counts
    assert operations > 1.5 * fewer_operations
    assert waits == fewer_waits
    assert not machine.staged


def test_all_work_follows_the_current_stream(machine, route):
    X = falling(700, 8)
    with cupy.cuda.Stream(non_blocking=True):
        pca = PCA(2, device=route.device)
        pca.fit_transform(route.put(X))
        check_fit(pca, X)
    assert not any(cupy.cuda.get_current_stream().clock.values())


def test_cpu_workers_wait_for_the_callers_stream(machine, monkeypatch):
    monkeypatch.setattr("longaxis.runners.threads._WORTH_A_WORKER", 1)
    X = falling(8000, 16)
    pca = PCA(2, device="cpu").fit(X)
    with cupy.cuda.Stream(non_blocking=True), threadpool_limits(2):
        assert_allclose(pca.transform(cupy.asarray(X)).get(), pca.transform(X), atol=1e-12)


def test_several_cores_fill_the_pinned_buffer(machine):
    X = np.random.default_rng(0).random((70_001, 4))
    pca = PCA(2, device="cuda").fit(X[:100])
    with threadpool_limits(3):
        assert_allclose(pca.transform(X), pca.to("cpu").transform(X), atol=1e-12)


class FailingDisk:
    """Its fourth block cannot be read."""

    shape, dtype, chunks = (4000, 8), np.dtype(float), (200, 8)

    def __getitem__(self, index):
        if index[0].start >= 600:
            raise OSError("bad sector")
        return np.ones(self.shape)[index]


def stream_twice():
    with double.installed() as machine:
        X = falling(4000, 8)
        for limit in (None, 2**17):
            check_fit(PCA(2, device="cuda", memory_limit=limit).fit(X), X)
        with pytest.raises(OSError, match="bad sector"):
            PCA(2, center=False, device="cuda", memory_limit=2**17).fit(FailingDisk())
        machine.require_idle()


SOURCE = Path(staging.__file__).read_text(encoding="utf-8")
ORDERING = {
    ast.unparse(node): node.lineno
    for node in ast.walk(ast.parse(SOURCE))
    if isinstance(node, ast.Call)
    and getattr(node.func, "attr", None) in ("record", "synchronize", "wait_event")
}


@pytest.mark.usefixtures("machine")
def test_the_staging_has_no_race():
    stream_twice()
    assert len(ORDERING) == 7


@pytest.mark.parametrize("call", ORDERING)
@pytest.mark.usefixtures("machine")
def test_the_double_misses_no_removed_wait(monkeypatch, call):
    lines, mutant = SOURCE.splitlines(), ModuleType("mutant")
    lines[ORDERING[call] - 1] = ""
    monkeypatch.setitem(sys.modules, "mutant", mutant)
    exec("\n".join(lines), vars(mutant))
    monkeypatch.setattr(cuda, "StagedUploader", mutant.StagedUploader)
    with pytest.raises(RaceError):
        stream_twice()
