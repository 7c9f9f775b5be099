"""What is rebuilt when, and that neither a stale nor a failed build can pass for a good one."""

import os
import runpy
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from cpu_kernels.toolchain.platforms import native
from longaxis.backends.compiled.targets import LIBRARY
from tests.support.children import ROOT

pytestmark = pytest.mark.skipif(native() is None, reason="No kernels are built for this system.")
STAMPS = "from cpu_kernels.toolchain.stamps import *; print(*unit_stamps().values())"
BUILD = """
from cpu_kernels.toolchain.library import LIBRARY, build, native
build(LIBRARY, native())
"""


@pytest.fixture
def checkout(tmp_path):
    """Runs Python in a copy of the sources, with the library that was built from them."""
    for name in ("cpu_kernels", "src", "tests/support"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("tests/__init__.py", "tests/conftest.py", "tests/test_tiny_linalg.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    variables = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "src"), str(tmp_path)])

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return python


def append(path, text):
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("edited", "rebuilt"),
    [
        ("cpu_kernels/sparse_gram.py", [False, True, False, False]),
        ("cpu_kernels/tiles.py", [True, False, False, False]),
        ("cpu_kernels/simd.py", [True] * 4),
        ("cpu_kernels/toolchain/boundary.py", [True] * 4),
        ("src/longaxis/backends/compiled/records.py", [True] * 4),
        ("src/longaxis/backends/compiled/gram.py", [False] * 4),
    ],
)
def test_an_edit_outdates_just_the_units_that_use_it(edited, rebuilt, checkout, tmp_path):
    before = checkout("-c", STAMPS).stdout.split()
    append(tmp_path / edited, "# changed\n")
    after = checkout("-c", STAMPS).stdout.split()
    assert [old != new for old, new in zip(before, after, strict=True)] == rebuilt


def test_a_current_library_is_not_built_again(checkout, tmp_path):
    assert checkout("-c", BUILD).returncode == 0
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("fault", ["stale", "missing"])
def test_the_tests_refuse_a_library_that_is_not_current(fault, checkout, tmp_path):
    if fault == "stale":
        append(tmp_path / "cpu_kernels/qr.py", "# changed\n")
    else:
        (tmp_path / LIBRARY.relative_to(ROOT)).unlink()
    done = checkout("-m", "pytest", "tests")
    assert done.returncode == 1
    assert "missing or out of date" in done.stdout + done.stderr


def test_a_failed_build_is_an_error(checkout, tmp_path):
    (tmp_path / "cpu_kernels/toolchain/compiler.py").write_text("raise SystemExit(3)")
    (tmp_path / "cpu_kernels/toolchain/description.py").write_text("write_description = None")
    assert "non-zero exit status 3" in checkout("-c", BUILD).stderr


def test_an_edit_during_a_build_is_not_stamped_as_built(checkout, tmp_path):
    (tmp_path / "cpu_kernels/toolchain/compiler.py").write_text(
        "open('cpu_kernels/qr.py', 'a').write('#')"
    )
    (tmp_path / "cpu_kernels/toolchain/description.py").write_text("write_description = None")
    assert "edited while they were compiled" in checkout("-c", BUILD).stderr


def test_a_frozen_app_takes_the_kernels_along():
    pytest.importorskip("PyInstaller")
    (entry,) = metadata.distribution("longaxis").entry_points.select(group="pyinstaller40")
    (folder,) = entry.load()()
    taken = runpy.run_path(str(Path(folder, "hook-longaxis.py")))["datas"]
    assert (LIBRARY, Path("longaxis/backends/compiled")) in [
        tuple(map(Path, pair)) for pair in taken
    ]
