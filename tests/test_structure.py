"""Imports point one way, and each decision has one owner."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path
from typing import get_args

import pytest

import longaxis
from longaxis.api.parameters import SolverName
from longaxis.fit.planner import NAMED_SOLVERS

PACKAGE = Path(longaxis.__file__).parent
LAYERS = "plot api fit model solvers matrix precisions tables runners backends accuracy"
DEPTH = {name: depth for depth, name in enumerate(LAYERS.split())}
DEPTH |= dict.fromkeys(("dtypes", "errors", "old_pickles", "freezing"), len(DEPTH))
FILES = [path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py"))]
FILES.remove(Path("__init__.py"))


def layer(path):
    return path.parts[0].removesuffix(".py")


def text(path):
    return (PACKAGE / path).read_text(encoding="utf-8")


def imports(path, source=None):
    package = ".".join(["longaxis", *path.parts[:-1]])
    for node in ast.walk(ast.parse(source or text(path))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def upward(path, source=None):
    used = {name[1] for name in imports(path, source) if name[0] == "longaxis"} - {layer(path)}
    # A name that is no layer comes from the package's front, which is above them all.
    return [name for name in used if DEPTH.get(name, -1) <= DEPTH[layer(path)]]


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports_point_down(path):
    assert upward(path) == []


@pytest.mark.parametrize(
    "source", ["from ..api.pca import PCA", "from .. import PCA", "import longaxis.fit.engine"]
)
def test_an_upward_import_is_seen_in_any_form(source):
    assert upward(Path("solvers/full.py"), source)


def test_who_may_know_what():
    def users(*module):
        return {
            layer(p) for p in FILES for name in imports(p) if tuple(name[: len(module)]) == module
        }

    assert users("sklearn") == {"api"}
    assert users("cupy") == users("cupyx") == {"backends"}
    assert not users("numba") | users("llvmlite") | users("cpu_kernels")
    for module in ("dense", "sparse", "frame", "chunked", "disk"):
        assert not users("longaxis", "tables", module) & {"solvers", "fit", "model", "api"}
    for module in ("cpu", "cuda", "libraries", "compiled"):
        assert "solvers" not in users("longaxis", "backends", module)


def test_no_layer_above_the_tables_asks_what_or_where_the_data_is():
    above = [path for path in FILES if DEPTH[layer(path)] < DEPTH["tables"]]
    assert not [path for path in above if re.search(r"(?<!tags)\.(sparse|on_host)\b", text(path))]


def test_the_type_of_svd_solver_lists_the_solvers():
    assert set(get_args(SolverName.__value__)) == {"auto", *NAMED_SOLVERS}


def test_type_checkers_reject_misspellings(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(
        "import longaxis\n"
        "report: longaxis.Report = longaxis.PCA(svd_solver='full').fit([[1]]).report_\n"
        "longaxis.PCA(svd_solver='ful')\n"
        "longaxis.PAC\n"
        "text: str = longaxis.PCA().report_\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    checked = subprocess.run(
        command, cwd=PACKAGE.parents[1], capture_output=True, text=True, check=False
    )
    assert re.findall(r"program.py:(\d+): error", checked.stdout) == ["3", "4", "5"]
