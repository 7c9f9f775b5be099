"""A contender's own process, with caps on time and memory."""

import multiprocessing
import time
from contextlib import suppress

import psutil

from bench.worker import serve

# The server has imported scikit-learn and computed nothing, so its forks are quick and clean.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bench.worker"])


class StoppedError(Exception):
    """The arguments are a status and a note."""


class Process:
    """It is kept from case to case, so a peer's import is paid again only after a kill."""

    def __init__(self, name):
        self.name, self.child, self.peak = name, None, 0

    def ask(self, command, *arguments, cap, interval=0.1):
        """Run a `worker.Commands` method. `peak` is then its largest extra memory."""
        if self.child is None:
            self.pipe, theirs = _CONTEXT.Pipe()
            self.child = _CONTEXT.Process(target=serve, args=(self.name, theirs))
            self.child.start()
            theirs.close()
        family = self._family()
        before, end = _anonymous(family), time.monotonic() + cap
        room, self.peak = 0.8 * psutil.virtual_memory().available, 0
        try:
            self.pipe.send((command, arguments))
            while True:
                done = self.pipe.poll(interval)
                self.peak = max(self.peak, _anonymous(family) - before)
                if done:
                    break
                if self.peak > room:
                    raise StoppedError("capped", f"over {room / 1e9:.1f} GB")
                if time.monotonic() > end:
                    raise StoppedError("capped", f"over {cap:.3g} s in {command}")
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
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self.child.join()
            self.pipe.close()
            self.child = None

    def _family(self):
        try:
            process = psutil.Process(self.child.pid)
            return [process, *process.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []


def _anonymous(family):
    """Resident memory less mapped files, whose pages the system can drop."""
    total = 0
    for member in family:
        with suppress(psutil.NoSuchProcess):
            memory = member.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total
