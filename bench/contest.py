"""One case: the contenders take turns, and those that cannot win drop out."""

import math
import subprocess
import time
from contextlib import suppress

import scipy.sparse

from bench import card, first_call, inputs
from bench.case import GPU, ONE_SHOT, SKLEARN
from bench.jobs import HEAD
from bench.process import Process, StoppedError
from bench.truth import truth_for
from bench.verdict import judge
from bench.worker import describe

PEER_CAP, LONG_CAP = 12.0, 120.0
HOPELESS = 2.0
"""A peer this many times slower than the best accurate one gets no more time."""
START_UP = 3.0
"""The seconds that a first call may spend on loading libraries and on touching new memory."""
COLD = 0.5
"""What is left of those when the libraries are loaded, and the kernel's time is not counted."""
LIGHTER = {"torch.pca_lowrank thorough": "torch.pca_lowrank"}
"""Each key does all the work of its value, and more."""
ENOUGH = 5.0
"""The seconds of timed calls after which a peer gets no further turn."""


class Contest:
    def __init__(self, case, peers, processes, *, rounds, window, deadline):
        self.case, self.processes = case, processes
        self.rounds, self.window, self.deadline = rounds, window, deadline
        self.entries = {
            name: {"device": "gpu" if name.endswith(GPU) else "cpu", "status": "ok", "times": []}
            for name in (case.subject, *peers)
        }
        self.active, self.loaded, self.too_slow = set(self.entries), set(), set()
        self.truth = truth_for(case)
        self._describe_input()

    def _describe_input(self):
        X = inputs.numbers(self.case.data)
        if scipy.sparse.issparse(X):
            self.head, self.elements = X[:HEAD].toarray(), X.nnz
            self.bytes = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
        else:
            X = X[: self.case.batch]
            self.head, self.elements, self.bytes = inputs.host(X[:HEAD]), X.size, X.nbytes
        self.rows = X.shape[0]
        del X
        if self.case.data.on_card:
            card.empty_pools()

    def peers_turn(self):
        for name in list(self.entries)[1:]:
            self.turn(name)

    def turn(self, name):
        entry = self.entries[name]
        if name not in self.active:
            return
        try:
            self._measure(name, entry)
        except StoppedError as stop:
            if not entry["times"]:
                entry["status"], entry["note"] = stop.args
                if entry["status"] == "capped":
                    self.too_slow.add(name)
            self._release(name)
        else:
            if len(entry["times"]) == self.rounds or not self._deserves_more(name, entry):
                self._release(name)

    def close(self):
        for name in list(self.active):
            self._release(name)

    def time_first_calls(self):
        """In turns again. No first call beats a repeated one, so most peers need not be tried."""
        timed = [name for name, entry in self.entries.items() if entry["times"]]
        timed.sort(key=lambda name: min(self.entries[name]["times"]))
        for _ in range(self.rounds):
            to_beat = math.inf
            for name in timed:
                entry = self.entries[name]
                is_rival = entry["accurate"] and is_peer(name, self.case)
                if not (self._always_timed(name) or (is_rival and min(entry["times"]) < to_beat)):
                    continue
                try:
                    seconds = first_call.seconds(name, self.case, LONG_CAP)
                except subprocess.SubprocessError as error:
                    entry["status"], entry["note"] = "failed", type(error).__name__
                    continue
                entry.setdefault("first_times", []).append(seconds)
                entry["first_seconds"] = min(entry["first_times"])
                to_beat = min(to_beat, entry["first_seconds"]) if is_rival else to_beat

    def _measure(self, name, entry):
        process = self.processes.setdefault(name, Process(name))
        if name != self.case.subject and time.monotonic() > self.deadline:
            raise StoppedError("skipped", "the run's time was up")
        if name not in self.loaded:
            seconds = self._first_call(name, entry, process)
        # The first call is cold, and shares the cores with the sampling of its memory.
        if self.window and "cold" not in entry:
            seconds = process.ask("repeat", self.window, cap=self._cap(name) + self.window)
            if seconds > HOPELESS * self._time_to_beat():
                self.too_slow.add(name)
        entry["times"].append(seconds)
        if self.window:
            process.ask("settle", cap=PEER_CAP)

    def _first_call(self, name, entry, process):
        if name == f"{SKLEARN} {self.entries.get(SKLEARN, {}).get('route')}":
            raise StoppedError("not applicable", "the same as the default")
        if LIGHTER.get(name) in self.too_slow:
            raise StoppedError("skipped", "too slow even with its default settings")
        may_cut = self.window and not (self.case.data.on_card or self._always_timed(name))
        hopeless, fresh = HOPELESS * self._time_to_beat() + COLD, process.child is None
        self.loaded.add(name)
        process.ask("prepare", self.case, cap=LONG_CAP)
        # Only scikit-learn is sure to have nothing left to load.
        work_cap = hopeless if may_cut and name.startswith(f"{SKLEARN} ") else math.inf
        seconds, on_card = process.ask(
            "first", cap=self._cap(name), work_cap=work_cap, interval=0.005
        )
        entry["peak_bytes"], work = process.peak if on_card is None else on_card, process.work
        self._judge(entry, process.ask("answer", cap=LONG_CAP), not name.startswith("longaxis"))
        # A new process may have spent the time on loading.
        if may_cut and work > hopeless and not fresh:
            self.too_slow.add(name)
        # Such a time is in no ratio, so it is not worth a second long wait.
        if may_cut and seconds > COLD and (name in self.too_slow or not entry["accurate"]):
            entry["cold"] = True
        return seconds

    def _judge(self, entry, answer, is_rival):
        try:
            errors = judge(self.case, answer, self.truth, self.head)
        except ValueError as error:
            raise StoppedError("failed", describe(error)) from None
        errors = {part: float(e) if e < 1e300 else 1e300 for part, e in errors.items()}
        entry.update({key: answer[key] for key in ("route", "passes") if key in answer})
        # The contract is about the decomposition. A peer that meets it stays a rival, even if the
        # rounding of its mean shows in the scores.
        excused = "scores" if self.case.call == "fit_transform" and is_rival else None
        is_accurate = all(error <= 1 for part, error in errors.items() if part != excused)
        entry.update(errors=errors, accurate=is_accurate)

    def _always_timed(self, name):
        case = self.case
        return name in (case.subject, case.default, case.goal_against, "longaxis")

    def _time_to_beat(self):
        rivals = [entry for name, entry in self.entries.items() if is_peer(name, self.case)]
        return min(
            (min(e["times"]) for e in rivals if e["times"] and e["accurate"]), default=math.inf
        )

    def _cap(self, name):
        if name == self.case.subject:
            return LONG_CAP
        if name == SKLEARN or self._always_timed(name):
            cap = 2 * PEER_CAP if self.case.data.on_card else LONG_CAP
        elif self.case.data.on_card or not self.window:
            # Here the first call is mostly start-up, and says little about the speed.
            cap = PEER_CAP
        elif name.startswith("longaxis "):
            # A forced solver has `auto` to beat too.
            best = min([self._time_to_beat(), *self.entries[self.case.subject]["times"]])
            cap = min(PEER_CAP, HOPELESS * best + START_UP)
        else:
            cap = min(PEER_CAP, HOPELESS * self._time_to_beat() + START_UP)
        return min(cap, max(self.deadline - time.monotonic(), START_UP))

    def _deserves_more(self, name, entry):
        if name == self.case.subject:
            return True
        in_reach = entry["accurate"] and min(entry["times"]) <= HOPELESS * self._time_to_beat()
        return sum(entry["times"]) < ENOUGH and (in_reach or self._always_timed(name))

    def _release(self, name):
        self.active.discard(name)
        if name in self.loaded and self.processes[name].child is not None:
            with suppress(StoppedError):
                self.processes[name].ask("release", cap=PEER_CAP)


def is_peer(name, case):
    """longaxis beside its own GPU run or stream is not one."""
    return name not in (case.subject, "longaxis", ONE_SHOT)
