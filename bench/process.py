"""A contender's own process, with caps on time and memory."""

import math
import multiprocessing
import sys
import time
from contextlib import suppress

import psutil

from bench.worker import serve

# Forking is unsafe with macOS's system libraries, and Windows has none.
if sys.platform != "darwin" and "forkserver" in multiprocessing.get_all_start_methods():
    # The server has imported scikit-learn and computed nothing, so its forks are quick and clean.
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["sklearn.decomposition", "bench.worker"])
else:
    _CONTEXT = multiprocessing.get_context("spawn")


class StoppedError(Exception):
    """The arguments are a status and a note."""


class Process:
    """It is kept from case to case, so a peer's import is paid again only after a kill."""

    def __init__(self, name):
        self.name, self.child = name, None
        self.peak = self.work = 0

    def ask(self, command, *arguments, cap, work_cap=math.inf, interval=0.1):
        """Run a `worker.Commands` method. `peak` is then its largest extra memory.

        `work` is its time less the kernel's, which in a cold call is mostly page faults.
        """
        if self.child is None:
            self.pipe, theirs = _CONTEXT.Pipe()
            self.child = _CONTEXT.Process(target=serve, args=(self.name, theirs))
            self.child.start()
            theirs.close()
        family = self._family()
        before, kernel, start = _anonymous(family), _kernel_time(family), time.monotonic()
        room, self.peak = 0.8 * psutil.virtual_memory().available, 0
        try:
            self.pipe.send((command, arguments))
            while True:
                done = self.pipe.poll(interval)
                self.peak = max(self.peak, _anonymous(family) - before)
                elapsed = time.monotonic() - start
                self.work = elapsed - (_kernel_time(family) - kernel)
                if done:
                    break
                if self.peak > room:
                    raise StoppedError("capped", f"over {room / 1e9:.1f} GB")
                if elapsed > cap or self.work > work_cap:
                    raise StoppedError("capped", f"over {elapsed:.3g} s in {command}")
            status, reply = self.pipe.recv()
        except (EOFError, OSError):
            self.kill()
            raise StoppedError("failed", "the process died") from None
        except BaseException:
            self.kill()
            raise
        if status != "ok":
            raise StoppedError(status, reply)
        return reply

    def kill(self):
        if self.child is not None:
            for member in self._family():
                with suppress(psutil.Error):
                    member.kill()
            self.child.join()
            self.pipe.close()
            self.child = None

    def _family(self):
        try:
            process = psutil.Process(self.child.pid)
            return [process, *process.children(recursive=True)]
        except psutil.Error:
            return []


def _kernel_time(family):
    with suppress(psutil.Error, IndexError):
        return family[0].cpu_times().system
    return 0


def _anonymous(family):
    """Resident memory less mapped files, whose pages the system can drop."""
    total = 0
    for member in family:
        with suppress(psutil.Error):
            memory = member.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total
