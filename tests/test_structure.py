"""Imports point one way, and each decision has one owner."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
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


def module_of(path):
    return ".".join(["longaxis", *path.with_suffix("").parts]).removesuffix(".__init__")


def order_of_imports(sources):
    """Raises CycleError. Imports inside functions, and those only for types, count too."""
    modules = set(map(module_of, sources))

    def used(path, source):
        # An imported name is either a module, or something that a module defines.
        for name in imports(path, source):
            whole, owner = ".".join(name), ".".join(name[:-1])
            yield whole if whole in modules else owner

    graph = {module_of(path): set(used(path, source)) for path, source in sources.items()}
    return list(TopologicalSorter(graph).static_order())


def test_no_import_goes_in_a_circle():
    order = order_of_imports({path: text(path) for path in FILES})
    assert order.index("longaxis.accuracy") < order.index("longaxis.api.pca")


@pytest.mark.parametrize(
    "source", ["def late():\n from longaxis.fit import a", "if TYPE_CHECKING:\n from .a import A"]
)
def test_a_circle_is_seen_in_any_form(source):
    with pytest.raises(CycleError):
        order_of_imports({Path("fit/a.py"): "import longaxis.fit.b", Path("fit/b.py"): source})


def test_no_two_classes_share_a_name():
    found = [name for path in FILES for name in re.findall(r"^class ([A-Z]\w*)", text(path), re.M)]
    assert [name for name, count in Counter(found).items() if count > 1] == []


def test_who_may_know_what():
    def users(*module):
        return {
            layer(p) for p in FILES for name in imports(p) if tuple(name[: len(module)]) == module
        }

    assert users("sklearn") == {"api"}
    assert users("cupy") == users("cupyx") == {"backends"}
    assert not users("numba") | users("llvmlite") | users("cpu_kernels")
    for module in ("dense", "sparse_table", "frame", "dask_table", "disk"):
        assert not users("longaxis", "tables", module) & {"solvers", "fit", "model", "api"}
    for module in ("cpu", "cuda", "libraries", "compiled"):
        assert "solvers" not in users("longaxis", "backends", module)


def test_no_layer_above_the_tables_asks_what_or_where_the_data_is():
    above = [path for path in FILES if DEPTH[layer(path)] < DEPTH["tables"]]
    assert not [path for path in above if re.search(r"(?<!tags)\.(sparse|on_host)\b", text(path))]


def test_the_type_of_svd_solver_lists_the_solvers():
    assert set(get_args(SolverName.__value__)) == {"auto", *NAMED_SOLVERS}


TYPED_PROGRAM = """
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
import longaxis
from longaxis import PCA

class Tensor:
    def __dlpack__(self, *, stream: int | None = None) -> object: ...
    def cpu(self) -> None: ...
class Frame: ...
class Mine(PCA): ...

def arrays(X: NDArray[np.float32], plain: np.ndarray) -> None:
    pca = PCA(2, svd_solver="full").set_params(whiten=True)
    pca.fit(X)
    assert_type(pca.report_, longaxis.Report)
    assert_type(pca.n_components_ + pca.rank_, int)
    assert_type(Mine().fit(plain).partial_fit(X).fit(Frame()).fit([[1]]), Mine)
    pca.components_, pca.mean_ = [[1.0]], 0
    assert_type(pca.noise_variance_, np.float64)
    {numpy_results}
    PCA(svd_solver="ful")  # wrong
    longaxis.PAC  # wrong
    pca.tranform(X)  # wrong
    pca.component_  # wrong
    pca.fit(X).rotate().tranform(X)  # wrong
    pca.transform(X).shpe  # wrong
    text: str = pca.components_  # wrong

def other_input(X: NDArray[np.float32], tensor: Tensor, frame: Frame, untyped: Any) -> None:
    pca: PCA = PCA().fit(tensor)
    tensor = PCA().fit_transform(tensor)
    tensor = pca.inverse_transform(pca.transform(tensor))
    tensor = pca.transform(untyped)
    tensor = PCA().fit(tensor).components_
    tensor = PCA().fit(tensor).noise_variance_
    tensor = PCA().fit(untyped).mean_
    tensor = PCA().fit(iter([tensor])).mean_
    tensor = PCA().partial_fit(tensor).rotate().loadings_
    tensor = PCA().fit(X).to("cuda").affine().weight
    tensor = longaxis.svd(tensor).U
    tensor = longaxis.lstsq(tensor, tensor)
    tensor = longaxis.fit_stack(tensor).components
    frame = pca.impute(frame)
    frame = pca.contributions(frame)
    frame = PCA().set_output(transform="pandas").fit(X).transform(X)
    declared: PCA[Tensor] = PCA()
    declared.fit(tensor)
    declared.components_.cpu()
"""
NUMPY_RESULTS = """
pca.transform({X}) pca.fit_transform({X}) pca.inverse_transform(pca.transform({X})) pca.impute({X})
pca.hotelling_t2({X}) pca.reconstruction_error({X}) pca.contributions({X}) pca.score_samples({X})
pca.fit({X}).components_ pca.mean_ pca.scale_ pca.explained_variance_ pca.explained_variance_ratio_
pca.singular_values_ pca.loadings_ pca.get_covariance() pca.affine().bias pca.intervals({X}).angle
pca.rotate().transform({X}) pca.rotate().loadings_ longaxis.load("file").components_
longaxis.svd({X}).U longaxis.lstsq({X},{X}) longaxis.fit_stack({X}).components
"""


def test_type_checkers_know_numpy_results_and_reject_misspellings(tmp_path):
    pytest.importorskip("mypy")
    results = (NUMPY_RESULTS.format(X="X") + NUMPY_RESULTS.format(X="plain")).split()
    checks = "\n    ".join(f"assert_type({result}, NDArray[Any])" for result in results)
    source, program = TYPED_PROGRAM.format(numpy_results=checks), tmp_path / "program.py"
    program.write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    checked = subprocess.run(
        command, cwd=PACKAGE.parents[1], capture_output=True, text=True, check=False
    )
    wrong = [str(n) for n, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")]
    assert re.findall(r"program.py:(\d+): error", checked.stdout) == wrong, checked.stdout


def test_mypy_is_told_of_every_public_method_that_scikit_learn_adds():
    listed = set(re.findall(r"def ([a-z]\w*)", text(Path("api/sklearn_base.py"))))
    source = "".join(text(path) for path in FILES if layer(path) == "api")
    methods = {name for name in dir(longaxis.PCA) if name[0] != "_" and name[-1] != "_"}
    assert listed <= methods <= set(re.findall(r"def (\w+)", source))
