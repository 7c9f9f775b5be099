"""Format 3: a fit as plain dicts, lists, numbers, text and arrays, for files and pickles alike.

Each key is written out beside the field that it fills, so a field can be renamed freely. A change
to the keys needs a new FORMAT_VERSION, a migration, and fixtures of the new version in the tests.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from longaxis.dtypes import F32, F64, Host
from longaxis.matrix.digest import Digest
from longaxis.matrix.weights import Totals
from longaxis.model.affine import AffineMap
from longaxis.model.edits import EDITABLE
from longaxis.model.fitted import Fitted, Settings, Stream
from longaxis.model.normal import Normal
from longaxis.model.record import Model
from longaxis.model.report import Report
from longaxis.tables.layout import Layout

FORMAT_VERSION = 3

type Sizes = dict[str, int]
"""The lengths that must agree across arrays: d columns, v of them that vary, k components, and t
shares in the tail."""


class _Kind(NamedTuple):
    load: Callable[[Any, Sizes], Any]
    """Raises ValueError for a value that is not of this kind."""
    dump: Callable[[Any], Any] = lambda value: value


def _expect(holds: Any, expected: str) -> None:
    if not holds:
        raise ValueError(f"expected {expected}")


def _sized(name: str, length: int, sizes: Sizes) -> None:
    """Any length will do for the name "*"."""
    if name != "*":
        _expect(sizes.setdefault(name, length) == length, f"{name} = {sizes[name]}, not {length}")


def _plain(kind: type, holds: Callable[[Any, Sizes], Any], expected: str) -> _Kind:
    def load(value: Any, sizes: Sizes) -> Any:
        is_typed = type(value) is kind or (kind is float and type(value) is int)
        _expect(is_typed and holds(value, sizes), expected)
        return kind(value)

    return _Kind(load, kind)


def _one_of(*texts: str) -> _Kind:
    return _plain(str, lambda text, _: text in texts, f"one of {texts}")


def _array(*shape: str, dtypes: tuple[Any, ...] = (F64,), signed: bool = False) -> _Kind:
    def load(value: Any, sizes: Sizes) -> Any:
        _expect(isinstance(value, np.ndarray) and value.ndim == len(shape), f"an array of {shape}")
        value = np.asarray(value, value.dtype.newbyteorder("="))
        _expect(value.dtype in dtypes, f"another type than {value.dtype}")
        for name, length in zip(shape, value.shape, strict=True):
            _sized(name, length, sizes)
        least, most = value.min(initial=0), value.max(initial=0)
        # Sizes and errors can overflow. Axes and means cannot.
        _expect(-np.inf < least <= most < np.inf if signed else least >= 0, "numbers in range")
        return value

    return _Kind(load)


def _either(test: Callable[[Any], bool], first: _Kind, second: _Kind) -> _Kind:
    return _Kind(
        lambda value, sizes: (first if test(value) else second).load(value, sizes),
        lambda value: (first if test(value) else second).dump(value),
    )


def _optional(kind: _Kind) -> _Kind:
    return _either(lambda value: value is None, _Kind(lambda value, _: None), kind)


def _several(kind: _Kind, length: str = "*") -> _Kind:
    def load(items: Any, sizes: Sizes) -> tuple[Any, ...]:
        _expect(isinstance(items, list), "a list")
        _sized(length, len(items), sizes)
        return tuple(kind.load(item, sizes) for item in items)

    return _Kind(load, lambda items: [kind.dump(item) for item in items])


def _record(make: Callable[..., Any], /, **keys: tuple[str, _Kind]) -> _Kind:
    def load(saved: Any, sizes: Sizes) -> Any:
        _expect(isinstance(saved, dict) and saved.keys() == keys.keys(), f"the keys {list(keys)}")
        fields = {}
        for key, (field, kind) in keys.items():
            try:
                fields[field] = kind.load(saved[key], sizes)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return make(**fields)

    def dump(record: Any) -> dict[str, Any]:
        return {key: kind.dump(getattr(record, field)) for key, (field, kind) in keys.items()}

    return _Kind(load, dump)


_FLAG = _plain(bool, lambda *_: True, "true or false")
_TEXT = _plain(str, lambda *_: True, "text")
_COUNT = _plain(int, lambda value, _: value >= 0, "a whole number")
_AMOUNT = _plain(float, lambda value, _: value >= 0, "a number that is not negative")
_WIDTH = _plain(int, lambda value, sizes: 0 < value == sizes.setdefault("d", value), "d")
_MASKED = _several(_plain(int, lambda value, sizes: 0 <= value < sizes["d"], "a column"))
_DTYPE = _Kind(lambda name, sizes: np.dtype(_one_of("float32", "float64").load(name, sizes)), str)
_ROUNDED: dict[str, Any] = {"dtypes": (F32, F64), "signed": True}

_TOTALS = _record(
    Totals,
    rows=("rows", _COUNT),
    weighted_rows=("weighted_rows", _COUNT),
    weight=("weight", _AMOUNT),
    squared_weight=("squared_weight", _AMOUNT),
    whole_weights=("whole", _FLAG),
)
_LAYOUT = _record(
    Layout,
    count=("width", _WIDTH),
    labels=("labels", _optional(_several(_TEXT, "d"))),
    labelling=("labelling", _one_of("names", "keys", "positions")),
    masked=("masked", _MASKED),
)
_WANTED = _either(
    lambda value: isinstance(value, str),
    _one_of("mle", "parallel"),
    _either(lambda value: isinstance(value, float), _AMOUNT, _COUNT),
)
_SETTINGS = _record(
    Settings,
    n_components=("n_components", _optional(_WANTED)),
    solver=("solver", _TEXT),
    tol=("tol", _optional(_AMOUNT)),
    whiten=("whiten", _FLAG),
    center=("center", _FLAG),
    scale=("scale", _either(lambda value: isinstance(value, bool), _FLAG, _array("d"))),
    dtype=("dtype", _optional(_DTYPE)),
    seed=("seed", _COUNT),
    imputes=("imputes", _FLAG),
    column_weight=("column_weight", _optional(_array("d"))),
)
_MAP = _record(
    AffineMap,
    axes=("axes", _array("k", "d", **_ROUNDED)),
    axes_low=("axes_low", _optional(_array("k", "d", **_ROUNDED))),
    mean=("mean", _array("d", **_ROUNDED)),
    mean_low=("mean_low", _array("d", signed=True)),
    scale=("scale", _optional(_array("d"))),
    deviations=("deviations", _array("k")),
    above_noise=("counted", _array("k", dtypes=(bool,))),
    column_deviations=("column_deviations", _array("d")),
    masked=("masked", _MASKED),
    weightless=("weightless", _MASKED),
)
_REPORT = _record(
    Report,
    solver=("solver", _TEXT),
    device=("device", _TEXT),
    reason=("reason", _TEXT),
    passes=("passes", _COUNT),
    error=("error", _array("k")),
    axis_error=("axis_error", _array("k")),
    singular_values=("singular_values", _array("k")),
    above_noise=("counted", _array("k", dtypes=(bool,))),
    gap_share=("gap_share", _AMOUNT),
    steps=("steps", _COUNT),
    thresholds=("thresholds", _optional(_array("*"))),
    kernels=("kernels", _optional(_TEXT)),
)
_NORMAL = _record(
    Normal,
    mean=("mean", _array("d", signed=True)),
    unit=("unit", _array("d")),
    precision=("precision", _optional(_array("v", "v", signed=True))),
    factors=("factors", _optional(_array("*", "v", signed=True))),
)
_MODEL = _record(
    Model,
    map=("map", _MAP),
    noise_levels=("noise_levels", _array("k")),
    shares=("shares", _array("k")),
    total_deviation=("total_deviation", _AMOUNT),
    tail_shares=("tail_shares", _array("t")),
    tail_multiplicities=("tail_multiplicities", _array("t")),
    tail_doubt=("tail_doubt", _AMOUNT),
    tail_noise=("tail_noise", _AMOUNT),
    totals=("totals", _TOTALS),
    report=("report", _REPORT),
    gap_model=("gap_model", _optional(_NORMAL)),
)


def _digest(rows: str, *, is_gram: bool) -> _Kind:
    return _record(
        lambda **fields: Digest(is_gram=is_gram, **fields),
        weight=("weight", _AMOUNT),
        mean=("mean", _array("d", signed=True)),
        mean_low=("mean_low", _array("d", signed=True)),
        unit=("unit", _optional(_array("d"))),
        matrix=("matrix", _array(rows, "d", signed=True)),
        noise=("noise", _array("d")),
        rounding=("rounding", _AMOUNT),
        depth=("depth", _COUNT),
    )


_STREAM = _record(
    Stream,
    columns=("width", _WIDTH),
    center=("center", _FLAG),
    dtype=("output", _DTYPE),
    stored_eps=("stored_eps", _either(lambda value: np.ndim(value) == 0, _AMOUNT, _array("d"))),
    device=("device", _TEXT),
    totals=("totals", _TOTALS),
    gram=("gram", _optional(_digest("d", is_gram=True))),
    cleared_noise=("cleared", _optional(_array("d"))),
    factors=("factors", _several(_digest("*", is_gram=False))),
    skipped_steps=("skipped", _COUNT),
    retry_in=("retry_in", _COUNT),
)
_FITTED = _record(
    Fitted,
    columns=("layout", _LAYOUT),
    settings=("settings", _SETTINGS),
    model=("model", _optional(_MODEL)),
    stream=("stream", _optional(_STREAM)),
)
_EDITS = _record(
    dict,
    components=("components_", _optional(_array("*", "d", **_ROUNDED))),
    mean=("mean_", _optional(_array("d", **_ROUNDED))),
    explained_variance=("explained_variance_", _optional(_array("*", dtypes=(F32, F64)))),
    scale=("scale_", _optional(_array("d", dtypes=(F32, F64)))),
    feature_names=("feature_names_in_", _optional(_several(_TEXT, "d"))),
)


def dump_edits(edits: dict[str, Host]) -> dict[str, Any]:
    unedited = dict.fromkeys((*EDITABLE, "feature_names_in_"))
    return _EDITS.dump(SimpleNamespace(**unedited | edits))


def load_edits(saved: Any, fitted: Fitted | None) -> dict[str, Host]:
    # Assigned axes may have other columns than the fitted ones.
    sizes = {"d": fitted.layout.width} if fitted and saved["components"] is None else {}
    edits = {name: value for name, value in _EDITS.load(saved, sizes).items() if value is not None}
    if "feature_names_in_" in edits:
        edits["feature_names_in_"] = np.array(edits["feature_names_in_"], object)
    return edits


def dump(fitted: Fitted) -> dict[str, Any]:
    assert fitted.stream is None or not fitted.stream.waiting
    return _FITTED.dump(fitted)


def load(saved: Any, waiting: Any = None) -> Fitted:
    """`waiting` holds the rows that format 1 saved undigested."""
    sizes: Sizes = {}
    fitted: Fitted = _FITTED.load(saved, sizes)
    layout, _, model, stream = fitted
    if model and (normal := model.gap_model):
        _expect((normal.precision is None) != (normal.factors is None), "a precision or factors")
        _expect(sizes["v"] == len(normal.varying), "a unit for each column that varies")
    _expect(model or stream, "a model or a stream")
    _expect(layout.labels or layout.labelling == "positions", "labels for the columns")
    _expect(model is None or model.map.mean.dtype == model.map.dtype, "one type of results")
    _expect(model is None or model.map.masked == layout.masked, "one list of masked columns")
    if stream is None:
        return fitted
    waiting = _several(_array("*", "d", signed=True)).load(waiting or [], {"d": layout.width + 1})
    _expect(stream.gram or stream.factors or waiting or not stream.totals.weight, "a digest")
    stream = stream._replace(waiting=waiting, waiting_rows=sum(map(len, waiting)))
    return fitted._replace(stream=stream)
