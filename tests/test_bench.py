"""The benchmark's quick mode, for errors only."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import cache, inputs
from bench.case import Case, Data
from bench.truth import truth_for
from bench.verdict import judge
from tests.support.oracle import truth_of

ROOT = Path(__file__).parents[1]


def bench(*arguments, **variables):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    # Idle BLAS threads spin, which is most of the time on tiny inputs.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    # pytest-benchmark switches itself off where it sees xdist.
    environment.pop("PYTEST_XDIST_WORKER", None)
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_quick_mode(tmp_path):
    # These stand in for the optional peers, so the run is the same with and without them.
    for name in ("sklearnex", "dask_ml"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    (tmp_path / "faiss.py").write_text("raise RuntimeError(f'cannot load {__file__}')")
    done = bench("--quick", "--output", tmp_path, "-k", "not import", PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr

    text = (tmp_path / "quick.json").read_text(encoding="utf-8")
    assert not any(str(path) in text for path in (ROOT, tmp_path, sys.prefix))
    assert f'"{platform.node()}"' not in text
    results = json.loads(text)
    assert set(results["machine"]["limits"]["cpu"]) == {"bandwidth", "float32", "float64"}
    assert results["summary"]["goals"]["against_default"]["geometric_mean"] > 0
    cases = [case for case in results["cases"] if "skipped" not in case]
    assert {case["suite"] for case in cases} == {"goals", "wide", "sweep", "scaling", "disk"}
    for case in cases:
        assert max(case["contenders"]["longaxis"]["errors"].values()) <= 1, case["name"]
        for name, entry in case["contenders"].items():
            assert entry["status"] != "failed" or name == "faiss", (case["name"], name, entry)

    first = cases[0]["contenders"]
    assert {"seconds", "rows_per_s", "gb_per_s", "peak_bytes", "route", "passes", "limit"} <= set(
        first["longaxis"]
    )
    assert (first["intelex"]["status"], first["faiss"]["status"]) == ("missing", "failed")
    assert "no GPU results" in (tmp_path / "quick.md").read_text(encoding="utf-8")
    assert (tmp_path / "quick.png").stat().st_size


def test_gpu_mode_fails_without_a_card(tmp_path):
    done = bench("--gpu", "--output", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "needs CuPy and a CUDA card" in done.stderr


@pytest.mark.parametrize(
    "data",
    [
        Data(300, 40, "float64"),
        Data(300, 20, "float64", "steep"),
        Data(30, 90, "float64"),
        Data(300, 40, "float64", "sparse", 0.2),
    ],
    ids=str,
)
def test_the_oracle_passes_and_a_turned_axis_fails(data, tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    case, right = Case(data, 5), truth_of(inputs.load(data))

    def errors(axes):
        return judge(case, {"values": right.values[:5], "axes": axes}, truth_for(case), None)

    assert max(errors(right.axes[:5]).values()) < 0.01
    turned = np.vstack([right.axes[:4], right.axes[4] + 1e-5 * right.axes[-2]])
    assert errors(turned)["axes"] > 1
