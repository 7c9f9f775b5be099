"""The few calls that a run on a GPU adds."""

import sys

from bench.inputs import array_module


def name():
    """Raises if there is no usable card."""
    return array_module(True).cuda.runtime.getDeviceProperties(0)["name"].decode()


def synchronize():
    array_module(True).cuda.runtime.deviceSynchronize()


def free_bytes():
    """Pools keep what they took, so the drop in this over a call is the call's peak."""
    return array_module(True).cuda.runtime.memGetInfo()[0]


def empty_pools():
    array_module(True).get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
