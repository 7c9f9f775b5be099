"""The modules and classes that pickles of format 1 name. `model.format_1` migrates their fields."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

SETTINGS = "n_components solver tol whiten center scale dtype seed scale_names"


class Record:
    """Any of the private classes, holding only the fields that it was pickled with."""

    fields: dict[str, Any]

    def __new__(cls, *values: Any) -> Any:
        record = super().__new__(cls)
        # Settings was the one named tuple.
        record.fields = dict(zip(SETTINGS.split(), values, strict=False))
        return record

    def __setstate__(self, state: Any) -> None:
        self.fields = state[1] if isinstance(state, tuple) else state


Model = Record
_PRIVATE = {
    "engine": "Settings",
    "sources": "",
    "sources.layout": "Layout",
    "sources.weights": "Totals",
    "state": "State",
    "streams": "",
    "streams.part": "Part",
    "streams.stream": "Stream",
}
_PUBLIC = {
    "estimator": "PCA",
    "linalg": "SVDResult",
    "report": "Report",
    "statistics": "ControlLimits",
    "summary": "Summary",
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        place = self.__name__.removeprefix("longaxis.")
        if name == _PUBLIC.get(place):
            return getattr(import_module("longaxis"), name)
        if name == _PRIVATE.get(place):
            return Record
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def register() -> None:
    for place in (*_PRIVATE, *_PUBLIC):
        sys.modules[f"longaxis.{place}"] = _OldModule(f"longaxis.{place}")
