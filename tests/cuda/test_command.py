"""ci/gpu, with stand-ins for the card and for the steps that it runs."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="ci/gpu needs process groups")

COMMAND = Path(__file__).parents[2] / "ci/gpu"


def test_it_fails_without_a_card(tmp_path):
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OUT": str(tmp_path)}
    child = subprocess.run(
        [sys.executable, COMMAND], env=variables, capture_output=True, text=True, check=False
    )
    assert child.returncode == 1
    assert "needs CuPy and a CUDA card" in child.stderr
    assert not list(tmp_path.iterdir())


def test_it_installs_offline_caps_each_step_and_records_the_outcomes(tmp_path, monkeypatch):
    files = {
        "src/longaxis/__init__.py": "import carried; svd = None",
        "pytest.py": """if True:
            import sys
            cases = '<testcase name="a"/><testcase classname="m" name="b"><failure message="no"/>'
            with open(sys.argv[-1].partition("=")[2], "w") as junit:
                junit.write(f"<testsuite>{cases}</testcase></testsuite>")
            sys.exit(1)
        """,
        "ci/__init__.py": "",
        "ci/regression.py": "import time; time.sleep(60)",
        "bench.py": "import carried",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "")
        wheel.writestr("carried-1.dist-info/RECORD", "")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(
            "carried-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1"
        )
    for name in ("PYTHONPATH", "XLA_PYTHON_CLIENT_PREALLOCATE"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    main = runpy.run_path(shutil.copy(COMMAND, tmp_path / "ci"))["main"]
    main.__globals__["find_card"] = lambda: {"name": "none", "torch_cuda": False}
    main.__globals__["CAPS"]["regression"] = 0.3

    assert main() == 1
    record = json.loads((tmp_path / "out/gpu-checks-all.json").read_text())
    assert record["card"]["name"] == "none"
    outcomes = {name: step["outcome"] for name, step in record["steps"].items()}
    assert outcomes == {"tests": "failed", "regression": "timed out", "bench": "passed"}
    assert record["steps"]["tests"]["counts"] == {"passed": 1, "failure": 1}
    assert record["steps"]["tests"]["failures"] == {"m::b": "no"}
