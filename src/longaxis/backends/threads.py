"""CPU threads: one worker per core, each with a single-threaded BLAS.

That beats a threaded BLAS on tall blocks, and also spreads the conversion and the centring.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def blas_architecture() -> str | None:
    """The kernel family that OpenBLAS chose for this processor."""
    return next(
        (getattr(library, "architecture", None) for library in _blas().lib_controllers), None
    )


def blas_limit(threads: int) -> Any:
    return _blas().limit(limits=threads)


class _Lease:
    """The right to change the BLAS thread limit, which is process-wide.

    Calls that overlap take turns. Each uses every core anyway, and each then runs with the
    same limits, and so gives the same bits, as it would alone.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limiter: Any = None
        self._cores = 1

    @contextmanager
    def hold(self) -> Iterator[int]:
        """Make BLAS single-threaded, and yield the number of threads that the user allows."""
        with self._lock:
            if self._limiter is not None:
                yield self._cores
                return
            limits = (library.num_threads for library in _blas().lib_controllers)
            self._cores = min(limits, default=os.cpu_count() or 1)
            if self._cores > 1:
                try:
                    with blas_limit(1) as self._limiter:
                        yield self._cores
                finally:
                    self._limiter = None
                return
        # Nothing was changed, so there is no turn to wait for.
        yield 1

    def reset_after_fork(self) -> None:
        """The thread that held the lease does not exist in the child."""
        self._lock = threading.RLock()
        if self._limiter is not None:
            self._limiter.restore_original_limits()
            self._limiter = None


lease = _Lease()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lease.reset_after_fork)


class _AbandonedError(Exception):
    """Another worker failed or was interrupted."""


def run_shares(
    pool: Executor, items: Sequence[slice], work: Callable[[Iterator[slice]], T], workers: int
) -> list[T]:
    """Give each worker a fixed run of the items, and return their results in order.

    The calling thread is the first worker, so that Ctrl-C reaches it within one item.
    """
    stop = threading.Event()

    def run(worker: int) -> T:
        def share() -> Iterator[slice]:
            first, last = (len(items) * edge // workers for edge in (worker, worker + 1))
            for item in items[first:last]:
                if stop.is_set():
                    raise _AbandonedError
                yield item

        try:
            return work(share())
        except BaseException:
            stop.set()
            raise

    others: list[Future[T]] = []
    try:
        others.extend(pool.submit(run, worker) for worker in range(1, workers))
        return [run(0), *(other.result() for other in others)]
    except _AbandonedError:
        errors = (other.exception() for other in others)
        raise next(e for e in errors if e and not isinstance(e, _AbandonedError)) from None
    finally:
        stop.set()
        wait(others)


def new_pool(workers: int) -> ThreadPoolExecutor:
    """Threads for one call. None outlives it, so a fork has none to lose."""
    # MKL and OpenMP builds keep the limit per thread.
    return ThreadPoolExecutor(workers, "longaxis", initializer=blas_limit, initargs=(1,))
