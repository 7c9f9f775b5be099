"""What runs inside a contender's process."""

import ctypes
import gc
import re
import statistics
import time
import traceback
import warnings
from contextlib import ExitStack, suppress

from bench import card, forms
from bench.case import GPU
from bench.contenders import job_for
from bench.jobs import NotApplicableError


class Commands:
    def __init__(self, name):
        self.name, self.gpu = name, name.endswith(GPU)
        self.stack, self.job, self.result = ExitStack(), None, None

    def prepare(self, case):
        self.job = job_for(self.name, case, forms.present(case, self.name, self.stack))
        self._return_memory(case.data.on_card)

    def first(self):
        """The time of one call, and what it took of the card's memory."""
        free = card.free_bytes() if self.gpu else 0
        seconds, self.result = self._timed()
        return seconds, free - card.free_bytes() if self.gpu else None

    def answer(self):
        result, self.result = self.result, None
        return self.job.answer(result)

    def repeat(self, window):
        """The median time of as many calls as fill the window."""
        times, end = [], time.perf_counter() + window
        while not times or time.perf_counter() < end:
            times.append(self._timed()[0])
        return statistics.median(times)

    def settle(self):
        """BLAS and OpenMP threads spin for a while, and would slow the next contender."""
        for _ in range(50):
            before = time.process_time()
            time.sleep(0.01)
            if time.process_time() - before < 0.002:
                break

    def release(self):
        self.job = self.result = None
        self.stack.close()
        gc.collect()
        self._return_memory(self.gpu)

    def _timed(self):
        start = time.perf_counter()
        result = self.job.run()
        if self.gpu:
            card.synchronize()
        return time.perf_counter() - start, result

    def _return_memory(self, from_card):
        """Memory that the allocator kept would hide the next call's peak."""
        with suppress(AttributeError, OSError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)
        if from_card:
            card.synchronize()
            card.empty_pools()


def serve(name, pipe):
    warnings.simplefilter("ignore")
    gc.freeze()
    commands = Commands(name)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            command, arguments = pipe.recv()
            try:
                pipe.send(("ok", getattr(commands, command)(*arguments)))
            except NotApplicableError as error:
                pipe.send(("not applicable", str(error)))
            except ModuleNotFoundError as error:
                pipe.send(("missing", f"{error.name} is not installed"))
            except Exception as error:
                if name.startswith("longaxis"):
                    traceback.print_exc()
                pipe.send(("failed", describe(error)))


def describe(error):
    """One line without paths, since results are published."""
    text = re.sub(r"\S*[/\\]\S+", "…", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text}"[:200]
