"""The time of a contender's first call in a new process, which is what a script waits for.

The process imports that contender alone and loads the input. Neither is timed.
"""

import os
import pickle
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

from bench import card, forms
from bench.case import GPU
from bench.contenders import job_for


def seconds(name, case, cap, **variables):
    """Raises a subprocess error if the call fails, or the process outlasts `cap` seconds."""
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((name, case)),
        cwd=Path(__file__).parents[1],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        timeout=cap,
        check=True,
    )
    return float(done.stdout.splitlines()[-1])


def main():
    warnings.simplefilter("ignore")
    name, case = pickle.load(sys.stdin.buffer)
    with ExitStack() as stack:
        job = job_for(name, case, forms.present(case, name, stack))
        wait = card.synchronize if name.endswith(GPU) else lambda: None
        wait()
        start = time.perf_counter()
        result = job.run()  # noqa: F841  Freeing it is no part of the call.
        wait()
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
