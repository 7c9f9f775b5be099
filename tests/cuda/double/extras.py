"""The rest: little that a fit uses, and what ci/gpu and the benchmark need."""

import numpy as np

from tests.cuda.double import arrays, machine


def _synchronize():
    machine.get_current_stream().synchronize()


RUNTIME = {
    "deviceSynchronize": _synchronize,
    "driverGetVersion": lambda: 0,
    "runtimeGetVersion": lambda: 0,
    "memGetInfo": lambda: machine.Device().mem_info,
    "getDeviceProperties": lambda card: {
        "name": b"the double, which is no card",
        "totalGlobalMem": machine.now.cards[card].size,
    },
}


def nonzero(array):
    # The host must learn the size of the result.
    _synchronize()
    return arrays.kernel(np.nonzero, launches=3)(array)


def copyto(target, source):
    target[...] = source


def zeros_pinned(shape, dtype=float):
    return np.zeros_like(arrays.empty_pinned(shape, dtype))


class Generator:
    def __init__(self, seed):
        host = np.random.default_rng(seed)
        self.random, self.standard_normal = map(arrays.kernel, (host.random, host.standard_normal))
