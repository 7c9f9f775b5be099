"""Imports point one way, and solvers know neither a library nor a container."""

import ast
from pathlib import Path

import pytest

import longaxis

PACKAGE = Path(longaxis.__file__).parent
LAYERS = [
    {"plot"},
    {"estimator", "linalg"},
    {"attributes", "model_file"},
    {"state", "parameters"},
    {"statistics", "summary", "streams"},
    {"engine", "scoring"},
    {"finish", "selector"},
    {"model", "dimension", "solvers"},
    {"sources", "report"},
    {"accuracy", "backends"},
    {"dtypes", "errors"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
FILES = [path.relative_to(PACKAGE) for path in sorted(PACKAGE.rglob("*.py"))]
FILES.remove(Path("__init__.py"))


def imports(path):
    for node in ast.walk(ast.parse((PACKAGE / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports_point_down(path):
    own = path.parts[0].removesuffix(".py")
    used = {name[1] for name in imports(path) if name[0] == "longaxis"} - {own}
    assert [name for name in used if DEPTH[name] <= DEPTH[own]] == []


def test_who_may_know_what():
    def users(*module):
        return {
            p.parts[0] for p in FILES for name in imports(p) if tuple(name[: len(module)]) == module
        }

    assert users("sklearn") == {"estimator.py", "attributes.py"}
    assert users("cupy") == users("cupyx") == {"backends"}
    for container in ("dense", "sparse", "frame", "chunked", "table"):
        assert "solvers" not in users("longaxis", "sources", container)
    for library in ("cpu", "cuda", "libraries"):
        assert "solvers" not in users("longaxis", "backends", library)
