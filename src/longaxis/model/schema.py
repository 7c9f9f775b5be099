"""Format 4: a fit as plain dicts, lists, numbers, text and arrays, for files and pickles alike.

Each key is written out beside the field that it fills, so a field can be renamed freely. A change
to the keys needs a new FORMAT_VERSION, a migration, and fixtures of the new version in the tests.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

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

FORMAT_VERSION = 4

type Sizes = dict[str, int]
"""The lengths that must agree across arrays: d columns, v of them that vary, k components, and t
shares in the tail."""


@dataclass(frozen=True)
class _Kind[T]:
    """How one kind of value is checked as it is loaded, and made plain to be saved."""

    load: Callable[[object, Sizes], T]
    """Raises ValueError for a value that is not of this kind."""
    dump: Callable[[Any], object] = lambda value: value


def _expect(holds: object, expected: str) -> None:
    if not holds:
        raise ValueError(f"expected {expected}")


def _sized(name: str, length: int, sizes: Sizes) -> None:
    """Any length will do for the name "*"."""
    if name != "*":
        _expect(sizes.setdefault(name, length) == length, f"{name} = {sizes[name]}, not {length}")


def _plain[T](kind: Callable[..., T], holds: Callable[[T, Sizes], bool], expected: str) -> _Kind[T]:
    def load(value: Any, sizes: Sizes) -> T:
        is_typed = type(value) is kind or (kind is float and type(value) is int)
        _expect(is_typed and holds(value, sizes), expected)
        return kind(value)

    return _Kind(load, kind)


def _one_of(*texts: str) -> _Kind[str]:
    return _plain(str, lambda text, _: text in texts, f"one of {texts}")


def _array(*shape: str, dtypes: tuple[object, ...] = (F64,), signed: bool = False) -> _Kind[Host]:
    def load(value: object, sizes: Sizes) -> Host:
        if not isinstance(value, np.ndarray) or value.ndim != len(shape):
            raise ValueError(f"expected an array of {shape}")
        value = np.asarray(value, value.dtype.newbyteorder("="))
        _expect(value.dtype in dtypes, f"another type than {value.dtype}")
        for name, length in zip(shape, value.shape, strict=True):
            _sized(name, length, sizes)
        least, most = value.min(initial=0), value.max(initial=0)
        # Sizes and errors can overflow. Axes and means cannot.
        _expect(-np.inf < least <= most < np.inf if signed else least >= 0, "numbers in range")
        return value

    return _Kind(load)


def _either[T](test: Callable[[Any], bool], first: _Kind[T], second: _Kind[T]) -> _Kind[T]:
    return _Kind(
        lambda value, sizes: (first if test(value) else second).load(value, sizes),
        lambda value: (first if test(value) else second).dump(value),
    )


def _optional(kind: _Kind[object]) -> _Kind[object]:
    return _either(lambda value: value is None, _Kind(lambda value, _: None), kind)


def _several[T](kind: _Kind[T], length: str = "*") -> _Kind[tuple[T, ...]]:
    def load(items: object, sizes: Sizes) -> tuple[T, ...]:
        if not isinstance(items, list):
            raise ValueError("expected a list")
        _sized(length, len(items), sizes)
        return tuple(kind.load(item, sizes) for item in items)

    return _Kind(load, lambda items: [kind.dump(item) for item in items])


def _record[T](make: Callable[..., T], /, **keys: tuple[str, _Kind[object]]) -> _Kind[T]:
    def load(saved: object, sizes: Sizes) -> T:
        if not isinstance(saved, dict) or saved.keys() != keys.keys():
            raise ValueError(f"expected the keys {list(keys)}")
        fields = {}
        for key, (field, kind) in keys.items():
            try:
                fields[field] = kind.load(saved[key], sizes)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return make(**fields)

    def dump(record: T) -> dict[str, object]:
        return {key: kind.dump(getattr(record, field)) for key, (field, kind) in keys.items()}

    return _Kind(load, dump)


_FLAG = _plain(bool, lambda *_: True, "true or false")
_TEXT = _plain(str, lambda *_: True, "text")
_COUNT = _plain(int, lambda value, _: value >= 0, "a whole number")
_AMOUNT = _plain(float, lambda value, _: value >= 0, "a number that is not negative")
_FINITE = _plain(float, lambda value, _: abs(value) < np.inf, "a finite number")
_WIDTH = _plain(int, lambda value, sizes: 0 < value == sizes.setdefault("d", value), "d")
_MASKED = _several(_plain(int, lambda value, sizes: 0 <= value < sizes["d"], "a column"))
_DTYPE = _Kind(lambda name, sizes: np.dtype(_one_of("float32", "float64").load(name, sizes)), str)
_rounded_array = partial(_array, dtypes=(F32, F64), signed=True)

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
    _one_of("mle", "parallel", "cv"),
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
    robust=("robust", _FLAG),
)
_MAP = _record(
    AffineMap,
    axes=("axes", _rounded_array("k", "d")),
    axes_low=("axes_low", _optional(_rounded_array("k", "d"))),
    mean=("mean", _rounded_array("d")),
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
    cross_validation=("cross_validation", _optional(_several(_FINITE))),
    outliers=("outliers", _optional(_array("*", dtypes=(np.int64,)))),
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
    tail_doubt=("tail_error", _AMOUNT),
    tail_noise=("tail_noise", _AMOUNT),
    totals=("totals", _TOTALS),
    report=("report", _REPORT),
    gap_model=("gap_model", _optional(_NORMAL)),
)


def _digest(rows: str, *, is_gram: bool) -> _Kind[Digest]:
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
_EDITS: _Kind[dict[str, Host | None]] = _record(
    dict,
    components=("components_", _optional(_rounded_array("*", "d"))),
    mean=("mean_", _optional(_rounded_array("d"))),
    explained_variance=("explained_variance_", _optional(_array("*", dtypes=(F32, F64)))),
    scale=("scale_", _optional(_array("d", dtypes=(F32, F64)))),
    feature_names=("feature_names_in_", _optional(_several(_TEXT, "d"))),
)


def dump_edits(edits: dict[str, Host]) -> object:
    unedited = dict.fromkeys((*EDITABLE, "feature_names_in_"))
    return _EDITS.dump(SimpleNamespace(**unedited | edits))


def load_edits(saved: dict[str, object], fitted: Fitted | None) -> dict[str, Host]:
    # Assigned axes may have other columns than the fitted ones.
    sizes = {"d": fitted.layout.width} if fitted and saved["components"] is None else {}
    edits = {name: value for name, value in _EDITS.load(saved, sizes).items() if value is not None}
    if "feature_names_in_" in edits:
        edits["feature_names_in_"] = np.array(edits["feature_names_in_"], object)
    return edits


def dump(fitted: Fitted) -> object:
    assert fitted.stream is None or not fitted.stream.waiting
    return _FITTED.dump(fitted)


def load(saved: object, undigested: object = None) -> Fitted:
    """`undigested` holds the rows of a stream that format 1 saved as they came."""
    sizes: Sizes = {}
    fitted = _FITTED.load(saved, sizes)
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
    batches = _several(_array("*", "d", signed=True))
    waiting = batches.load(undigested or [], {"d": layout.width + 1})
    _expect(stream.gram or stream.factors or waiting or not stream.totals.weight, "a digest")
    stream = stream._replace(waiting=waiting, waiting_rows=sum(map(len, waiting)))
    return fitted._replace(stream=stream)
