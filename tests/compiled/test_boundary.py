"""What stands between Python and a kernel: checks of each argument, and the release of the GIL."""

import sys
import threading
import time

import numpy as np
import pytest

from longaxis.backends.compiled.buffers import new_panel
from longaxis.backends.compiled.gram import gram
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.source import ONES, Rows, as_source


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "items",
    [
        np.ones(64, "f4"),
        np.ones(64, "i8"),
        np.ones(64, ">f8"),
        np.ones(64, complex),
        np.ones(64, object),
        np.ones(64, "datetime64[s]"),
        np.ones(64, [("a", "f8")]),
        np.ones((8, 8)),
        np.ones(128)[::2],
        np.ones(64)[::-1],
        frozen(np.ones(64)),
        np.float64(1),
        [1.0] * 64,
        bytearray(512),
        None,
    ],
    ids=lambda items: f"{type(items).__name__}-{getattr(items, 'dtype', '')}",
)
def test_a_wrong_array_is_refused(items):
    with pytest.raises(TypeError, match="totals must be a writable C-ordered 1-D array of f8"):
        run("mirror", (), items, 8, 8)


@pytest.mark.parametrize("number", [8.0, "8", None, 2**70])
def test_a_wrong_number_is_refused(number):
    with pytest.raises(TypeError, match="width must be a number"):
        run("mirror", (), np.ones(64), 8, number)


def test_a_wrong_count_or_variant_is_refused():
    with pytest.raises(TypeError, match="tuple of 3"):
        run("mirror", (), np.ones(64), 8)
    with pytest.raises(TypeError, match=r"no kernel \w+_moments_f2"):
        run("moments", (np.dtype("f2"),))


def test_records_are_checked_field_by_field():
    source, panel = as_source(Rows(np.ones((4, 3)))), new_panel(16, 8, "f8")

    def moments(source, panel):
        sums = np.zeros(8)
        run("moments", (sums.dtype,), source, ONES, sums, sums * 0, (16, 8), 0, panel, np.ones(16))
        return sums[:3].tolist()

    assert moments(source, panel) == [4, 4, 4]
    with pytest.raises(TypeError, match=r"source\.lines must be a 2-D array of f2 or"):
        moments(source._replace(lines=np.ones((4, 3), "u8")), panel)
    with pytest.raises(TypeError, match=r"panel\.items must be"):
        moments(source, new_panel(16, 8, "f4"))
    with pytest.raises(TypeError, match="panel must be a tuple"):
        moments(source, list(panel))


def test_no_reference_is_kept_after_success_or_refusal():
    matrix, vector = np.ones((3, 3)), np.ones(3)
    before = sys.getrefcount(matrix), sys.getrefcount(vector)
    run("subtract_outer", (), matrix, vector, vector)
    with pytest.raises(TypeError):
        run("subtract_outer", (), matrix, vector, matrix)
    assert (sys.getrefcount(matrix), sys.getrefcount(vector)) == before


def test_python_runs_while_a_kernel_does():
    """The kernel's input changes under it, which only a thread that holds the GIL can do."""
    value, stop = np.zeros(1), threading.Event()

    def count():
        while not stop.is_set():
            value[0] += 1

    counter = threading.Thread(target=count)
    counter.start()
    try:
        for _ in range(100):
            square, sums = gram(Rows(np.broadcast_to(value, (2_000_000, 16))), "f8")
            # Zero for a constant column.
            if square[0, 0] - sums[0] ** 2 / 2_000_000 > 1e-9 * square[0, 0]:
                return
            time.sleep(0.001)
        pytest.fail("No other thread ran during a kernel.")
    finally:
        stop.set()
        counter.join()
