"""ci/gpu, with stand-ins for the card and for the steps that it runs."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from functools import partial
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="ci/gpu needs process groups")

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "ci/gpu"
LEFT_OUT = re.compile(r".*longaxis|numba|llvmlite|cupy|torch|jax|dask|distributed|tests$")
"""What a machine with a card may lack, the CuPy that the double stands in for, and stray tests."""


def environment_with_the_double(folder):
    """A Python with links to this one's packages, in which `import cupy` gives the double."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not LEFT_OUT.match(package.name) and package.name != "__pycache__":
            (site / package.name).symlink_to(package)
    start = "import tests.cuda.double as d; d.for_good = d.installed(); d.for_good.__enter__()"
    (site / "double.pth").write_text(f"{ROOT}\n{start}\n")
    return folder / "bin/python"


@pytest.mark.usefixtures("machine")
def test_a_rehearsal_of_every_step(tmp_path):
    python, out = environment_with_the_double(tmp_path / "python"), tmp_path / "out"
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "PYTHONPATH"))}
    # The double imports SciPy before anything else can set that one.
    variables |= {"OUT": str(out), "OMP_NUM_THREADS": "1", "SCIPY_ARRAY_API": "1"}
    run = partial(subprocess.run, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert "No module named 'longaxis'" in run([python, "-c", "import longaxis"]).stderr

    child = run([python, COMMAND, "quick"])
    assert child.returncode == 0, child.stdout + child.stderr
    steps = json.loads((out / "gpu-checks-quick.json").read_text())["steps"]
    assert steps["tests"]["counts"]["passed"] >= 3
    assert json.loads((out / "gpu-main-job.json").read_text())["rows"]
    assert json.loads((out / "gpu-choices.json").read_text())["rows"]
    for case in json.loads((out / "quick.json").read_text())["cases"]:
        for name in {"cuML or its recipe (GPU)", "CuPy with syrk (GPU)"} & set(case["contenders"]):
            assert case["contenders"][name]["accurate"] or "steep" in case["name"]


def test_the_card_gets_no_test_that_is_for_the_cpu():
    files = runpy.run_path(COMMAND)["test_files"]()
    assert {"tests/test_contract.py", "tests/cuda/test_on_card.py"} < set(files)
    assert not [name for name in files if re.search("compiled|bench|regression|staging", name)]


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
        "ci/regression.py": "import time; print('so far'); time.sleep(60)",
        **{f"bench/{name}.py": "import carried" for name in ("__main__", "main_job", "choices")},
        "bench/__init__.py": "",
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
    main.__globals__["require_kernels"] = lambda: None
    main.__globals__["CAPS"]["regression"] = 1

    assert main() == 1
    record = json.loads((tmp_path / "out/gpu-checks-all.json").read_text())
    assert record["card"]["name"] == "none"
    outcomes = {name: step["outcome"] for name, step in record["steps"].items()}
    assert list(outcomes.values()) == ["passed", "failed", "timed out", "passed", "passed"]
    assert list(outcomes) == ["main job", "tests", "regression", "choices", "bench"]
    assert record["steps"]["tests"]["counts"] == {"passed": 1, "failure": 1}
    assert record["steps"]["tests"]["failures"] == {"m::b": "no"}
    assert "so far" in (tmp_path / "out/gpu.log").read_text()


def test_a_run_that_dies_has_tried_each_test_and_shown_its_failures(tmp_path):
    (tmp_path / "test_it.py").write_text("""if True:
        import os, pytest
        @pytest.mark.parametrize("case", range(3))
        def test_many(case):
            if case:
                os._exit(9)
        def test_last():
            raise ValueError("the cause")
    """)
    command = [sys.executable, "-m", "pytest", "-p", "ci.card_tests", tmp_path]
    child = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert child.returncode == 9
    assert "ValueError: the cause" in child.stdout
