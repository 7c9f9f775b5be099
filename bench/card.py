"""The few calls that a run on a GPU adds."""

import argparse
import json
import sys
import time
from pathlib import Path

from bench.inputs import array_module


def name():
    """Raises if there is no usable card."""
    return array_module(True).cuda.runtime.getDeviceProperties(0)["name"].decode()


def synchronize():
    array_module(True).cuda.runtime.deviceSynchronize()


def seconds(call):
    """Of one call, to the end of its work on the card."""
    synchronize()
    start = time.perf_counter()
    call()
    synchronize()
    return time.perf_counter() - start


def record(measure, stem):
    """As a command: print each row that `measure(quick)` yields, and save it at once."""
    parser = argparse.ArgumentParser(description=measure.__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, for errors only")
    parser.add_argument("--output", type=Path, default=Path("build/bench"), metavar="DIR")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    results = {"card": name(), "quick": options.quick, "rows": []}
    for row in measure(options.quick):
        cells = (f"{k}: {v:.3g}" if isinstance(v, float) else f"{k}: {v}" for k, v in row.items())
        print(", ".join(cells), flush=True)
        results["rows"].append(row)
        (options.output / f"{stem}.json").write_text(json.dumps(results, indent=1) + "\n")


def free_bytes():
    """Pools keep what they took, so the drop in this over a call is the call's peak."""
    return array_module(True).cuda.runtime.memGetInfo()[0]


def empty_pools():
    array_module(True).get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
