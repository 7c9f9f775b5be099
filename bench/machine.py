"""The machine: what it is, and what it can do at best."""

import os
import platform
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_info, threadpool_limits

from bench import card
from bench.inputs import array_module
from longaxis.backends.host import host_backend

PACKAGES = "longaxis|numpy|scipy|scikit-learn.*|torch|faiss.*|dask|dask-ml|cupy.*|cuml.*"


def describe(gpu, quick):
    blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
    threads = min((library["num_threads"] for library in blas), default=os.cpu_count())
    fields = ("internal_api", "version", "architecture", "num_threads")
    limits = {"cpu": _cpu_limits(threads, *((2**16, 64) if quick else (2**27, 1536)))}
    if gpu:
        limits["gpu"] = _gpu_limits(*((2**16, 64) if quick else (2**29, 8192)))
        card.empty_pools()
    return {
        "cpu": _cpu_name(),
        "gpu": card.name() if gpu else None,
        "kernels": host_backend().kernels,
        "threads": threads,
        "memory_bytes": psutil.virtual_memory().total,
        "python": platform.python_version(),
        "blas": [{field: library.get(field) for field in fields} for library in blas],
        "versions": {d.name: d.version for d in distributions() if re.fullmatch(PACKAGES, d.name)},
        "limits": limits,
    }


def _cpu_name():
    with suppress(OSError, TypeError):
        return re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return platform.processor() or platform.machine()


def _rate(amount, run, wait=lambda: None):
    best = np.inf
    for _ in range(6):
        wait()
        start = time.perf_counter()
        run()
        wait()
        best = min(best, time.perf_counter() - start)
    return amount / best


def _cpu_limits(threads, elements, size):
    """Bytes read and operations done per second, with one single-threaded BLAS per core."""
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:

        def on_all(function, *parts):
            return lambda: list(pool.map(function, *parts))

        parts = np.array_split(np.ones((elements // 1024, 1024), np.float32), threads)
        reads = (np.max, lambda part: part @ parts[0][0])
        limits = {"bandwidth": max(_rate(4 * elements, on_all(read, parts)) for read in reads)}
        for dtype in ("float32", "float64"):
            A, B, C = ([np.ones((size, size), dtype) for _ in range(threads)] for _ in range(3))
            limits[dtype] = _rate(2 * size**3 * threads, on_all(np.matmul, A, B, C))
    return limits


def _gpu_limits(elements, size):
    import cupyx

    cupy, rate = array_module(True), partial(_rate, wait=card.synchronize)
    source, target = cupy.ones(elements, "float32"), cupy.empty(elements, "float32")
    pinned = cupyx.zeros_pinned(elements, "float32")
    limits = {
        # A copy reads and writes each byte.
        "bandwidth": rate(2 * source.nbytes, partial(cupy.copyto, target, source)),
        "transfer": rate(source.nbytes, partial(target.set, pinned)),
    }
    for dtype in ("float32", "float64"):
        A, B = (cupy.random.default_rng(seed).random((size, size), dtype) for seed in (0, 1))
        limits[dtype] = rate(2 * size**3, partial(cupy.matmul, A, B))
    return limits
