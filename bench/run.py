"""One run of the benchmark, as a pytest plugin that supplies the cases and keeps the results."""

import datetime
import math
import time
from importlib.util import find_spec

import pytest

from bench import machine, results
from bench.contest import Contest
from bench.real.packages import UnavailableError
from bench.suites import SUITES

ROUNDS, WINDOW = 3, 0.15


class Run:
    def __init__(self, options, path):
        self.options, self.path = options, path
        self.deadline = time.monotonic() + (options.seconds or math.inf)
        self.processes, self.records = {}, []
        self.header = {
            "date": datetime.date.today().isoformat(),
            "quick": options.quick,
            "peers": options.peers,
            "machine": machine.describe("gpu" in options.suite, options.quick),
        }

    def pytest_generate_tests(self, metafunc):
        cases = [
            pytest.param(self, suite, case, id=f"{suite}-{case.label}")
            for suite in self.options.suite
            for case in SUITES[suite]()
        ]
        metafunc.parametrize(("run", "suite", "case"), cases)

    def pytest_collection_finish(self, session):
        self.total = len(session.items)

    def pytest_sessionfinish(self):
        for process in self.processes.values():
            process.kill()

    def contest(self, case):
        quick, left = self.options.quick, self.deadline - time.monotonic()
        if left < 0:
            raise UnavailableError("The run's time was up.")
        if case.form == "torch" and find_spec("torch") is None:
            raise UnavailableError("Install the bench extra: torch is missing.")
        if case.data.on_card:
            # Slow baselines must not use up the time of the later cases.
            left /= self.total - len(self.records)
        peers = {"all": (case.default, *case.peers), "default": (case.default,), "none": ()}
        return Contest(
            case.shrunk() if quick else case,
            [name for name in peers[self.options.peers] if name],
            self.processes,
            # A card has no room for every contender's copy of the data, so each has one turn.
            rounds=1 if quick or case.data.on_card else ROUNDS,
            window=0 if quick else WINDOW,
            deadline=time.monotonic() + left,
        )

    def wants_first_calls(self, case):
        """New processes are slow to start, so one case is enough to show errors."""
        return case.first_call and not (self.options.quick and self.records)

    def keep(self, suite, case, record):
        self.records.append({"suite": suite, "name": case.label, **record})
        results.write(self.path, self.header, self.records)
