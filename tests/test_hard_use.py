"""Threads, forks, interrupts and progress."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from longaxis import PCA
from longaxis.runners import progress, threads
from longaxis.runners.tree import tree_merge
from longaxis.tables.dense import DenseTable

X = np.random.default_rng(0).standard_normal((60_000, 40)) * np.arange(1, 41) + 5
unix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def axes(solver="auto"):
    return PCA(5, svd_solver=solver).fit(X).components_


def blas_threads():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


@pytest.fixture(autouse=True)
def _the_limit_is_restored(two_workers):
    before = blas_threads()
    yield
    assert blas_threads() == before


@pytest.fixture
def on_read(monkeypatch):
    """Install a function that is called with the rows of each block."""

    def install(function):
        block = DenseTable.block
        monkeypatch.setattr(
            DenseTable, "block", lambda self, job, span: (function(span), block(self, job, span))[1]
        )

    return install


@pytest.mark.parametrize("fan_in", [2, 3, 64])
def test_merging_keeps_the_order(fan_in):
    for count in range(1, 140):
        assert tree_merge(([i] for i in range(count)), list.__add__, fan_in) == list(range(count))
    assert tree_merge([0] * 128, lambda a, b: max(a, b) + 1, 2) == 7


@pytest.mark.parametrize("limit", [1, 2])
def test_workers_follow_the_users_limit(limit, on_read):
    workers = set()
    # Slow blocks, so that the calling thread cannot take them all before another wakes.
    on_read(lambda span: (workers.add(threading.get_ident()), time.sleep(0.05)))
    with threadpool_limits(limit, "blas"):
        axes()
    assert len(workers) == limit


def test_overlapping_fits_give_the_same_bits():
    code = """
from concurrent.futures import ThreadPoolExecutor
from tests.test_hard_use import axes, blas_threads
solvers, before = ["auto", "full", "randomized"] * 4, blas_threads()
alone = [axes(solver).tobytes() for solver in solvers[:3]] * 4
with ThreadPoolExecutor(6) as pool:
    together = [result.tobytes() for result in pool.map(axes, solvers)]
print(together == alone, blas_threads() == before)
"""
    # In a process of its own, where no thread holds threadpoolctl's limit already.
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert output.stdout.split() == ["True", "True"]


def test_one_model_serves_many_threads():
    pca = PCA(5, whiten=True).fit(X)
    batches = [X[:rows] for rows in (1, 10, 60_000) * 4]
    with ThreadPoolExecutor(6) as pool:
        for batch, scores in zip(batches, pool.map(pca.transform, batches), strict=True):
            assert_allclose(scores, pca.transform(batch), atol=1e-13)


@contextmanager
def another_fit_in_progress():
    """All of its workers are held in the middle of a pass."""
    holding, release = threading.Semaphore(0), threading.Event()

    class Slow:
        shape, dtype, chunks = X.shape, X.dtype, None

        def __getitem__(self, index):
            if index[0].stop - index[0].start > 1000:
                holding.release()
                release.wait()
            return X[index]

    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(PCA(5).fit, Slow())
        try:
            assert holding.acquire(timeout=60)
            assert holding.acquire(timeout=60)
            yield
        finally:
            release.set()
        assert_allclose(fit.result().components_, axes(), atol=1e-10)


def test_no_call_waits_for_another_fit_or_changes_the_limit():
    pca, before = PCA(5).fit(X), blas_threads()
    expected = [pca.transform(X[:32].astype("float32")), pca.transform(X), axes()]
    with another_fit_in_progress():
        assert blas_threads() == before
        results = [pca.transform(X[:32].astype("float32")), pca.transform(X), axes()]
    for result, alone in zip(results, expected, strict=True):
        assert_array_equal(result, alone)


@unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_is_fitting():
    expected = axes()
    with another_fit_in_progress(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(axes).get(60), expected)


@pytest.mark.parametrize(("variable", "expected"), [("", 3), ("2", 2), ("2,1", 2), ("64", 3)])
def test_without_a_visible_blas_workers_follow_affinity_and_the_limit(
    variable, expected, monkeypatch
):
    monkeypatch.setattr(threads, "_thread_pools", list)
    monkeypatch.setattr(threads, "_cores", lambda: 3)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.allowed_threads() == expected


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend):
    for result in joblib.Parallel(2, backend=backend)(
        joblib.delayed(PCA(5).fit)(X) for _ in range(2)
    ):
        assert_allclose(result.components_, axes(), atol=1e-10)


def test_ctrl_c_stops_every_worker_within_a_block(on_read, request):
    # A shell starts background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    pca, blocks = PCA(5, memory_limit="500kB").fit(X[:100]), []

    def interrupt(span):
        # Blocks this small take microseconds, less than a busy machine needs to wake a thread.
        time.sleep(0.01)
        blocks.append(span)
        if blocks.index(span) == 10:
            signal.raise_signal(signal.SIGINT)

    on_read(interrupt)
    with pytest.raises(KeyboardInterrupt):
        pca.fit(X)
    read = len(blocks)
    time.sleep(0.05)
    assert len(blocks) == read
    assert sum(span.stop - span.start for span in blocks) < len(X) / 4
    assert pca.n_samples_ == 100


def test_an_error_in_a_worker_reaches_the_caller(on_read):
    def fail(span):
        if span.start >= len(X) / 2:
            raise OSError("unreadable")

    on_read(fail)
    with pytest.raises(OSError, match="unreadable"):
        PCA(5, memory_limit="500kB").fit(X)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("setting", "is_long", "stream", "shown"),
    [
        (None, True, Terminal, True),
        (None, False, Terminal, False),
        (None, True, io.StringIO, False),
        (True, False, io.StringIO, True),
        (False, True, Terminal, False),
    ],
)
@pytest.mark.parametrize("batches", [False, True])
def test_progress(setting, is_long, stream, shown, batches, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0 if is_long else 1e9)
    monkeypatch.setattr(sys, "stderr", stream())
    PCA(2, progress=setting).fit(iter([X, X]) if batches else X)
    assert (("batches" if batches else "pass 1") in sys.stderr.getvalue()) == shown
    assert shown or not sys.stderr.getvalue()
