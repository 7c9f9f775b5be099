"""Names that other libraries keep private, and that longaxis uses for want of a public way.

Each test fails if its library changes the name or its meaning, which would often go unnoticed
otherwise. The last tests keep the list complete.
"""

import ast
import ctypes
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

import longaxis
from longaxis.backends.compiled.records import PYTHON_API
from longaxis.backends.tracing import is_traced

TESTED = {
    "_in_memory",
    "_sklearn_output_config",
}
NAMED_TUPLE = {"_asdict", "_fields", "_make", "_replace"}
"""These are public, despite their underscore."""


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def fit(self, X):
        return self

    def transform(self, X):
        return X


def test_sklearn_keeps_the_choice_of_set_output_in_an_attribute():
    assert not getattr(Transformer(), "_sklearn_output_config", {})
    chosen = Transformer().set_output(transform="pandas")
    assert vars(chosen)["_sklearn_output_config"] == {"transform": "pandas"}


def test_sklearn_names_as_many_outputs_as_an_attribute_says():
    transformer = Transformer()
    transformer._n_features_out = 2
    assert transformer.get_feature_names_out().tolist() == ["transformer0", "transformer1"]


def test_python_exports_the_address_of_none():
    assert [name for name in PYTHON_API if name.startswith("_")] == ["_Py_NoneStruct"]
    assert ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_Py_NoneStruct")) == id(None)


# netCDF4's wheel warns as it is imported beside a newer NumPy.
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_xarray_says_whether_a_variable_is_still_in_its_file(tmp_path):
    """Without this, a fit would load a whole file, and still give the right result."""
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("netCDF4")
    xarray.DataArray(np.eye(3), name="x").to_netcdf(tmp_path / "x.nc")
    with xarray.open_dataarray(tmp_path / "x.nc") as array:
        assert "source" in array.encoding
        assert array._in_memory is array.variable._in_memory is False
        array.load()
        assert array._in_memory is array.variable._in_memory is True


def test_torch_names_its_tensors_without_values_as_expected():
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

    plain = torch.ones(2)
    assert not is_traced(plain)
    fake = FakeTensorMode().from_tensor(plain)
    with FunctionalTensorMode():
        functional = FunctionalTensor.to_functional(plain)
    assert [type(t).__name__ for t in (fake, functional)] == ["FakeTensor", "FunctionalTensor"]
    assert is_traced(fake)
    assert is_traced(functional)


def test_torch_says_in_an_experimental_module_whether_it_is_recording():
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

    seen = []

    def recorded(tensor):
        seen.append(get_proxy_mode() is not None)
        return tensor + 1

    make_fx(recorded)(torch.ones(2))
    assert seen == [True]
    assert get_proxy_mode() is None


def test_jax_defines_its_devices_in_jaxlib():
    """The module of a device's class tells longaxis which library it belongs to."""
    jax = pytest.importorskip("jax")
    assert type(jax.devices("cpu")[0]).__module__.partition(".")[0] == "jaxlib"


def foreign_names(sources):
    """The private names that these sources read or import, and never define."""
    used, defined = set(), set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                defined.add(name)
            case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
                defined.add(name)
            case (
                ast.Attribute(attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(value=name), *_]
                )
            ):
                used.add(name)
            case ast.alias(name=path) | ast.ImportFrom(module=str(path)):
                used.update(path.split("."))
    return {name for name in used - defined if name.startswith("_") and not name.endswith("__")}


def test_the_source_uses_no_other_private_name():
    paths = Path(longaxis.__file__).parent.rglob("*.py")
    found = foreign_names(path.read_text(encoding="utf-8") for path in paths)
    assert found - NAMED_TUPLE - TESTED == set()


@pytest.mark.parametrize(
    "source",
    ["a._b", "getattr(a, '_b', 0)", "import a._b", "from a._b import c", "from a import _b"],
)
def test_a_private_name_is_seen_in_any_form(source):
    assert foreign_names([source]) == {"_b"}
    assert foreign_names([source, "def _b(): ..."]) == set()
