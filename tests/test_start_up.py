"""A first call is like any other: it imports, compiles and writes nothing."""

import os
import textwrap

import pytest

from tests.support.children import printed_by

PRELUDE = """
import os, sys
import numpy as np, scipy.sparse
from longaxis import PCA
rng = np.random.default_rng(0)
X = rng.standard_normal((20_000, 60), "float32")
"""


def run(code):
    return printed_by(PRELUDE + textwrap.dedent(code), OMP_NUM_THREADS="2")


def test_first_calls_import_nothing_start_no_program_and_write_no_file():
    """So a read-only container, a damaged cache or a larger batch has nothing to trip over."""
    code = """
        import pandas
        inputs = [X, X[:50], X[:500].T, X.astype("float16"), (X * 9).astype("int8")]
        inputs += [scipy.sparse.random_array((3000, 900), density=0.01, format="csr", rng=rng)]
        inputs += [pandas.DataFrame(X), pandas.DataFrame(X).astype({0: int})]
        events = []

        def watch(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_write or event in ("import", "subprocess.Popen", "os.mkdir"):
                events.append((event, arguments[0]))

        sys.addaudithook(watch)
        for data in inputs:
            pca = PCA(5, scale=True)
            pca.fit_transform(data)
            for rows in (1, 8, 48, 3000):
                pca.transform(data[:rows])
        print(events, sorted({"numba", "llvmlite"} & set(sys.modules)))
    """
    assert run(code) == "[] []"


def test_an_interrupt_anywhere_in_the_first_fit_leaves_the_next_one_right():
    """Each attempt is stopped at a later call, and begins with what the others left."""
    code = """
        from tests.support.oracle import check_fit

        def interrupt(frame, event, _):
            global left
            is_own = event == "call" and "longaxis" in frame.f_code.co_filename
            if is_own and not (left := left - 1):
                raise KeyboardInterrupt

        for calls in range(1, 10_000, 3):
            left = calls
            sys.setprofile(interrupt)
            try:
                pca = PCA(5).fit(X)
                if left > 0:
                    break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
        check_fit(pca, X)
        print(calls > 50)
    """
    assert run(code) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_the_first_fit_can_fit():
    code = """
        import signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        fitter = threading.Thread(target=lambda: [PCA(5).fit(X) for _ in range(30)])
        fitter.start()
        for _ in range(10):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(PCA(5).fit(X).n_components_)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="", flush=True)
        fitter.join()
    """
    assert run(code) == "5" * 10


def test_two_processes_give_the_same_bits():
    code = "import hashlib; print(hashlib.sha256(PCA(5).fit_transform(X).tobytes()).hexdigest())"
    assert run(code) == run(code)
