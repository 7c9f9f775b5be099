"""The names that the source uses, and those that the double offers, exist in the real CuPy.

This needs the wheel alone: no card, no driver and none of the CUDA libraries.
"""

import ast
import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

import longaxis
from tests.cuda import double

cupy = pytest.importorskip("cupy")

_USE = re.compile(r"(?:^|[._])(xp|cupyx|cupy|cuda|(?<=backend\.)sparse)(?:\(\))?\.([\w.]+)$")
_MODULES = {
    "xp": "array_api_compat.cupy",
    "cupy": "cupy",
    "cupyx": "cupyx",
    "cuda": "cupy.cuda",
    "sparse": "cupyx.scipy.sparse",
}
_NEED_LIBRARIES = {"cublas": "cupy", "cusparse": "cupyx"}


def uses():
    """The module, the dotted name and the keywords of each use in the source."""
    for path in Path(longaxis.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            keywords = [k.arg for k in getattr(node, "keywords", ()) if k.arg]
            named = node.func if isinstance(node, ast.Call) else node
            if isinstance(named, ast.Attribute) and (use := _USE.search(ast.unparse(named))):
                yield _MODULES[use[1]], use[2], keywords


def wrappers(name):
    """The functions of a module that does not import without its CUDA library."""
    path = Path(cupy.__file__).parents[1] / _NEED_LIBRARIES[name] / f"{name}.py"
    tree, module = ast.parse(path.read_text(encoding="utf-8")), ModuleType(name)
    tree.body = [n for n in tree.body if getattr(n, "name", None) in ("gemm", "syrk")]
    exec(compile(tree, path, "exec"), vars(module))
    return module


def test_the_card_is_asked_for_an_attribute_that_exists():
    (name,) = double.machine.Device(0).attributes
    assert hasattr(cupy.cuda.runtime, f"cudaDevAttr{name}")


def test_every_name_in_the_source_exists():
    import_module("cupyx.scipy.sparse")
    # That one is torch's, and is read from tensors alone.
    found = [use for use in uses() if use[1] != "bfloat16"]
    assert {module for module, _, _ in found} == set(_MODULES.values())
    for module, name, keywords in found:
        first, *others = name.split(".")
        top = wrappers(first) if first in _NEED_LIBRARIES else getattr(import_module(module), first)
        thing = reduce(getattr, others, top)
        if inspect.isfunction(thing):
            inspect.signature(thing).bind_partial(**dict.fromkeys(keywords))


@pytest.mark.parametrize("module", double.CONTENTS)
def test_the_double_invents_no_name(module):
    parent, _, last = module.rpartition(".")
    if _NEED_LIBRARIES.get(last) == parent:
        real = wrappers(last)
    else:
        # CuPy loads this one as an attribute, on first use.
        real = cupy.cuda.cublas if module == "cupy.cuda.cublas" else import_module(module)
    assert not [name for name in double.CONTENTS[module] if not hasattr(real, name)]


def test_the_double_invents_no_method():
    sparse = import_module("cupyx.scipy.sparse")
    pairs = {
        double.arrays.ndarray: cupy.ndarray,
        double.machine.Device: cupy.cuda.Device,
        double.machine.Event: cupy.cuda.Event,
        double.machine.MemoryPool: cupy.cuda.MemoryPool,
        double.machine.Stream: cupy.cuda.Stream,
        double.sparse.csc_array: sparse.csc_array,
        double.sparse.csr_array: sparse.csr_array,
    }
    for fake, real in pairs.items():
        assert not [n for n in dir(fake) if not n.startswith("_") and not hasattr(real, n)]


@pytest.mark.skipif(cupy.cuda.is_available(), reason="needs a machine without a card")
def test_the_real_wheel_without_a_driver_gives_the_error():
    with pytest.raises(longaxis.DeviceError, match="no working NVIDIA driver"):
        longaxis.PCA(device="cuda").fit([[0, 1], [1, 0]])
