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

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from longaxis import PCA
from longaxis.backends import progress, threads
from longaxis.backends.tree import tree_merge
from longaxis.sources.dense import DenseTable

X = np.random.default_rng(0).standard_normal((60_000, 40)) * np.arange(1, 41) + 5
unix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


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
        load = DenseTable.load
        monkeypatch.setattr(
            DenseTable,
            "load",
            lambda self, job, span, scratch: (function(span), load(self, job, span, scratch))[1],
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
    on_read(lambda span: workers.add(threading.get_ident()))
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


@unix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_is_fitting():
    expected, holding, release = axes(), threading.Event(), threading.Event()

    def hold():
        with threads.lease.hold():
            holding.set()
            release.wait()

    holder = threading.Thread(target=hold)
    holder.start()
    holding.wait()
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(axes).get(60), expected)
    finally:
        release.set()
        holder.join()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_under_joblib(backend):
    for result in joblib.Parallel(2, backend=backend)(
        joblib.delayed(PCA(5).fit)(X) for _ in range(2)
    ):
        assert_allclose(result.components_, axes(), atol=1e-10)


@unix
def test_ctrl_c_stops_every_worker_within_a_block(on_read):
    pca, blocks = PCA(5, memory_limit="500kB").fit(X[:100]), []

    def interrupt(span):
        # Blocks this small take microseconds, less than a busy machine needs to wake a thread.
        time.sleep(0.01)
        blocks.append(span)
        if blocks.index(span) == 10:
            os.kill(os.getpid(), signal.SIGINT)

    on_read(interrupt)
    with pytest.raises(KeyboardInterrupt):
        pca.fit(X)
    assert sum(span.stop - span.start for span in blocks) < len(X) / 4
    assert pca.n_samples_ == 100
    assert not [thread for thread in threading.enumerate() if "longaxis" in thread.name]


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
