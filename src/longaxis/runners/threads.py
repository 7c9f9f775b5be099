"""CPU threads. They run compiled kernels, so the process-wide limit of BLAS is never changed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from longaxis.backends.base import Backend
from longaxis.backends.team import Team
from longaxis.runners.job import Blocks, Pass, stack_triangles
from longaxis.runners.runner import Resources, Runner

_WORTH_A_WORKER = 1e7
"""Flops for which waking a thread pays."""


@cache
def _thread_pools() -> list[Any]:
    """BLAS, or where threadpoolctl cannot see it, as with Accelerate, OpenMP."""
    found = ThreadpoolController()
    return found.select(user_api="blas").lib_controllers or found.lib_controllers


@cache
def _cores() -> int:
    # It knows the affinity of the process and the quota of its container.
    from joblib import cpu_count

    return int(cpu_count())


def allowed_threads() -> int:
    """The user's limit, as set through threadpoolctl or the environment."""
    if pools := _thread_pools():
        return int(min(pool.num_threads for pool in pools))
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(_cores(), int(limit) if limit.isdecimal() and int(limit) else _cores())


@cache
def _pool() -> ThreadPoolExecutor:
    """Threads start when they are first needed, and sleep between calls."""
    return ThreadPoolExecutor(max(2, os.cpu_count() or 1), "longaxis")


# The scan of the loaded libraries takes longer than most fits, so it is part of the import.
_thread_pools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _AbandonedError(Exception):
    """Another worker failed or was interrupted."""


class Threads(Team):
    """The threads of one call.

    The backend refers to it and not to the runner, so that no cycle keeps a call's memory.
    """

    def __init__(self, is_serial: bool) -> None:
        self._is_serial, self._is_spread = is_serial, False
        self.errors: list[BaseException] = []

    def spread[S, T](self, work: Callable[[S], T], shares: Sequence[S]) -> list[T]:
        """The shares are fixed, so the bits do not depend on which thread takes which.

        The calling thread takes any that no other has, so it never waits for another call's work,
        and Ctrl-C reaches it within one block.
        """
        if len(shares) == 1:
            return [work(shares[0])]
        results: dict[int, T] = {}
        unclaimed, lock = iter(range(len(shares))), threading.Lock()

        @np.errstate(all="ignore")
        def take_shares() -> None:
            try:
                while not self.errors:
                    with lock:
                        index = next(unclaimed, None)
                    if index is None:
                        return
                    results[index] = work(shares[index])
            except BaseException as error:
                self.errors.append(error)

        helpers: list[Future[None]] = []
        try:
            self._is_spread = True
            # This fails if the interpreter is shutting down, or may start no more threads.
            with suppress(RuntimeError):
                helpers.extend(_pool().submit(take_shares) for _ in shares[1:])
            take_shares()
            wait([helper for helper in helpers if not helper.cancel()])
        except BaseException as error:
            self.errors.append(error)
        self._is_spread = False
        if self.errors:
            wait([helper for helper in helpers if not helper.cancel()])
            raise self.errors[0]
        return [results[index] for index in range(len(shares))]

    def workers_for(self, flops: float, most: int) -> int:
        worth = int(min(flops // _WORTH_A_WORKER, most))
        is_alone = worth < 2 or self._is_serial or self._is_spread
        return 1 if is_alone else min(worth, self._allowed)

    @cached_property
    def _allowed(self) -> int:
        """Asked once for each call, since BLAS is slow to answer."""
        return allowed_threads()


class ThreadRunner(Runner):
    block_bytes = 2**22

    def __init__(self, backend: Backend, resources: Resources) -> None:
        self._team = Threads(resources.serial)
        super().__init__(backend.sharing(self._team), resources)

    def workers(self, table: Blocks, job: Pass) -> int:
        flops = table.entries * (job.vectors + self.backend.rates.read) * job.dtype.itemsize / 8
        is_wanted = self.backend.wants_workers(job.vectors, factorises=job.merge is stack_triangles)
        return self._team.workers_for(flops, table.shape[job.axis]) if is_wanted else 1

    def sharers(self, count: int, flops: float) -> int:
        # With only a few jobs each, the last one would leave the other cores idle for too long.
        workers = self._team.workers_for(flops, count)
        is_even = count % workers == 0 or count >= 8 * workers
        return workers if is_even and self.backend.wants_workers(1, factorises=False) else 1

    def spread[S, T](self, work: Callable[[S], T], shares: Sequence[S]) -> list[T]:
        return self._team.spread(work, shares)

    def checkpoint(self) -> None:
        if self._team.errors:
            raise _AbandonedError
