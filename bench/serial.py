"""What would keep many cores from helping: the serial share of each real fit, and workers' memory.

python -m bench.serial [NAME ...]

Time counts as serial unless longaxis's own threads share it. So a call to a threaded BLAS counts
as serial too. A worker's memory is its part of the most that any shared work takes.
"""

import sys
import time
import tracemalloc
from functools import partial
from unittest.mock import patch

from bench.profiling import CASES, real_case
from longaxis import PCA
from longaxis.runners import threads

SHORTEST = 0.02
"""A fit of fewer seconds has too little to share."""


def serial_seconds(call):
    """The seconds of a call, and those of them in which one thread worked alone."""
    spread, shared = threads.Threads.spread, []

    def timed_spread(team, work, shares):
        start = time.perf_counter()
        results = spread(team, work, shares)
        shared.append((time.perf_counter() - start) * (len(shares) > 1))
        return results

    with patch.object(threads.Threads, "spread", timed_spread):
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    return seconds, seconds - sum(shared)


def worker_bytes(call):
    spread, peaks = threads.Threads.spread, [0]

    def measured_spread(team, work, shares):
        if len(shares) == 1:
            return spread(team, work, shares)
        tracemalloc.start()
        results = spread(team, work, shares)
        peaks.append(tracemalloc.get_traced_memory()[1] / len(shares))
        tracemalloc.stop()
        return results

    with patch.object(threads.Threads, "spread", measured_spread):
        call()
    return max(peaks)


def show(name):
    X, parameters, method = real_case(name)
    call = partial(getattr(PCA(**parameters), method), X)
    seconds, serial = min(serial_seconds(call) for _ in range(5))
    if seconds >= SHORTEST:
        memory = f"{worker_bytes(call) / 1e6:.1f} MB"
        print(
            f"| {name} | {1e3 * seconds:.0f} ms | {serial / seconds:.0%} | {memory} |", flush=True
        )


def main():
    print("| Input | Time | Serial | Memory per worker |\n|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        show(name)


if __name__ == "__main__":
    main()
