"""The pytest-benchmark test that every case goes through. `run.Run` supplies its arguments."""

import pytest

from bench.real.packages import UnavailableError
from bench.results import record_of

_times = []


def _clock():
    """Advances by what longaxis's own process measured, which leaves out the messages to it."""
    return sum(_times)


@pytest.mark.benchmark(timer=_clock)
def test(benchmark, run, suite, case):
    try:
        contest = run.contest(case)
    except UnavailableError as reason:
        run.keep(suite, case, {"skipped": str(reason)})
        pytest.skip(str(reason))
    own = contest.entries[case.subject]

    def turn():
        contest.turn(case.subject)
        _times.extend(own["times"][-1:])

    benchmark.group = suite
    try:
        benchmark.pedantic(turn, teardown=contest.peers_turn, rounds=contest.rounds)
    finally:
        contest.close()
    if run.wants_first_calls(case):
        contest.time_first_calls()
    run.keep(suite, case, record_of(contest, run.header["machine"]["limits"]))
    assert own["status"] == "ok", own["note"]
    assert own["accurate"], f"multiples of what the contract allows: {own['errors']}"
