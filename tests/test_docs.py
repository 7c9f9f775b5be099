"""Every Python block of the manual runs, and every link in it leads somewhere."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import longaxis
from longaxis import plot
from longaxis.api.applying import Applying
from longaxis.api.diagnostics import Diagnostics
from longaxis.api.exporting import Exporting

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {}
    for block in blocks(page):
        try:
            exec(compile(block, page.name, "exec"), namespace)
        except ModuleNotFoundError as error:
            pytest.skip(f"needs {error.name}")
    assert {"PCA", "longaxis"} & set(namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_calls():
    yield from (getattr(longaxis, name) for name in longaxis.__all__ if name[0].islower())
    yield from (longaxis.PCA, longaxis.Report, longaxis.Summary, longaxis.ControlLimits)
    yield from (longaxis.SVDResult, longaxis.Rotation, longaxis.Summary.to_frame)
    yield longaxis.Intervals
    yield from (longaxis.Affine, longaxis.StackResult, longaxis.Report.to_dict)
    yield from (getattr(longaxis.Rotation, name) for name in ("named", "transform", "summary"))
    defined = (
        name for part in (longaxis.PCA, Applying, Diagnostics, Exporting) for name in vars(part)
    )
    own = (name for name in defined if name[0] != "_" and not name.startswith("set_"))
    yield from (getattr(longaxis.PCA, name) for name in own)
    yield from (getattr(plot, name) for name in plot.__all__)


@pytest.mark.parametrize("call", list(public_calls()), ids=lambda call: call.__qualname__)
def test_docstrings_name_the_parameters_and_their_examples_run(call):
    pyplot.switch_backend("Agg")
    if inspect.isfunction(call) or call is longaxis.PCA:
        for name in inspect.signature(call).parameters.keys() - {"self"}:
            assert re.search(rf"^(\w+, )*{name}\b", inspect.getdoc(call), re.M), name
    test = doctest.DocTestParser().get_doctest(call.__doc__, {}, call.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    pyplot.close("all")
    assert attempted
    assert not failed
