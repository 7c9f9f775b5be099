"""Timing for the benchmarks that run all their contenders in one process."""

import time

ENOUGH = 3.0
"""The seconds after which a call is not repeated again."""


def timed(call):
    """The best of two to five calls, and the result."""
    times = []
    # The first call may load code and touch new memory, so it is never the only one.
    while len(times) < 2 or (len(times) < 5 and sum(times) < ENOUGH):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result
