"""The migration from format 1, whose keys were the names of its classes' fields."""

from __future__ import annotations

import math
from types import UnionType
from typing import Any

import numpy as np

from longaxis.dtypes import F32, F64, Host
from longaxis.model import format_2, format_3, schema
from longaxis.model.fitted import Fitted
from longaxis.model.report import Report
from longaxis.old_pickles import SETTINGS, Record

_KEYS = {
    "Layout": "width names named masked",
    "Settings": SETTINGS,
    "Totals": "rows weighted_rows weight squared_weight whole",
    "Report": "solver device reason passes error axis_error singular_values counted",
    "Model": """axes axes_low deviations noise_levels shares mean mean_low scale column_deviations
        total_deviation tail tail_rounding least_deviation totals report""",
    "Stream": """width center output stored_eps device totals gram cleared factors waiting
        waiting_rows rung rung_age""",
    "Part": "weight mean mean_low unit matrix is_gram noise rounding level",
}

LATER_PARAMETERS = {"missing": "raise", "column_weight": None, **format_3.LATER_PARAMETERS}
"""The parameters that format 1 did not have, with the values that change nothing."""


def plain(value: Any) -> Any:
    """The records of a file's header, or of a pickle, as dicts and lists."""
    match value:
        case Record():
            return plain(value.fields)
        case Report():
            return plain(vars(value))
        case {"record": name, "fields": fields} if len(value) == 2:
            return plain(_with_keys(fields, _KEYS[name]))
        case {"dtype": str(name)} if len(value) == 1:
            return name
        case dict():
            return {name: plain(part) for name, part in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case np.dtype():
            return value.name
    return value.item() if isinstance(value, np.generic) else value


def migrate(state: object) -> Fitted:
    old = _with_keys(plain(state), "layout settings solved stream")
    layout, settings, model, stream = (old[k] for k in ("layout", "settings", "solved", "stream"))
    _check_types(layout, named=bool)
    _check_types(settings, scale_names=list | None)
    del settings["scale_names"]
    unmasked = layout["width"] - len(layout["masked"])
    if type(settings["n_components"]) is int:
        # Masked columns could have components, which a stream no longer finds.
        settings["n_components"] = min(settings["n_components"], unmasked)
    saved: dict[str, object] = {
        "columns": {
            "count": layout["width"],
            "labels": layout["names"],
            "labelling": _labelling(layout),
            "masked": layout["masked"],
        },
        "settings": {**settings, "imputes": False, "column_weight": None},
        "model": None if model is None else _model(model, layout["masked"]),
        "stream": None if stream is None else _stream(stream),
    }
    saved = format_3.migrate(format_2.migrate(saved))
    return schema.load(saved, stream["waiting"] if stream else None)


def _with_keys[V](old: dict[str, V], keys: str) -> dict[str, V]:
    if old.keys() != set(keys.split()):
        raise ValueError(f"expected the keys {keys.split()}")
    return old


def _check_types(old: dict[str, object], **types: type | UnionType) -> None:
    """Checks the fields that are changed or dropped before the schema can check them."""
    for key, expected in types.items():
        if not isinstance(old[key], expected):
            raise ValueError(f"{key}: expected {expected}")


def _labelling(layout: dict[str, Any]) -> str:
    if layout["named"]:
        return "names"
    are_integers = all(label.removeprefix("-").isdigit() for label in layout["names"] or ())
    return "positions" if are_integers else "keys"


def _renamed[V](old: dict[str, V], **new_from_old: str) -> dict[str, V]:
    new_names = {before: after for after, before in new_from_old.items()}
    return {new_names.get(name, name): value for name, value in old.items()}


def _model(old: dict[str, Any], masked: list[int]) -> dict[str, object]:
    _check_types(old, tail_rounding=float | int)
    if old["tail"].dtype.kind != "f" or old["tail"].shape != (3,):
        raise ValueError("tail: expected three sums")
    map_keys = ("axes", "axes_low", "mean", "mean_low", "scale", "deviations", "column_deviations")
    report, totals = _renamed(old["report"], above_noise="counted"), old["totals"]
    samples = int(totals["weight"]) if totals["whole"] else totals["weighted_rows"]
    varying = int(np.count_nonzero(old["column_deviations"]))
    left_out = min(samples - 1, varying) - len(old["shares"])
    shares, multiplicities = _with_power_sums(old["tail"], max(left_out, 1))
    # The rule by which format 1 warned.
    is_rough = (
        left_out > 0 and report["above_noise"].all() and old["tail"][0] < 4 * old["tail_rounding"]
    )
    return {
        "map": {
            **{k: old[k] for k in map_keys},
            "above_noise": report["above_noise"],
            "masked": masked,
            "weightless": [],
        },
        **{key: old[key] for key in ("noise_levels", "shares", "total_deviation")},
        "tail_shares": shares,
        "tail_multiplicities": multiplicities,
        "tail_doubt": old["tail_rounding"] if is_rough else 0.0,
        "tail_noise": old["least_deviation"],
        "totals": _renamed(totals, whole_weights="whole"),
        "report": {**report, "gap_share": 0.0, "steps": 0, "thresholds": None},
    }


def _with_power_sums(sums: Host, count: int) -> tuple[Host, Host]:
    """At most two values, and their multiplicities, that stand in for `count` eigenvalues with
    these first three power sums. This is Gauss's quadrature rule."""
    first, second, third = map(float, sums)
    if not third > 0:
        return np.array([first]), np.ones(1)
    mean = first / count
    variance = second / count / mean**2 - 1
    if variance > 1e-9:
        half_skew = (third / count / mean**3 - 3 * variance - 1) / variance / 2
        offsets = half_skew + np.array([1.0, -1.0]) * math.sqrt(half_skew**2 + variance)
        if offsets[1] >= -1:
            weights = np.array([-offsets[1], offsets[0]]) / (offsets[0] - offsets[1])
            return mean * (1 + offsets), count * weights
    return np.array([second / first]), np.array([first**2 / second])


def _stream(old: dict[str, Any]) -> dict[str, object]:
    def digest(part: dict[str, Any]) -> dict[str, object]:
        _check_types(part, is_gram=bool)
        kept = {name: value for name, value in part.items() if name != "is_gram"}
        if kept["matrix"].dtype == F32:
            kept["matrix"] = kept["matrix"].astype(F64)
        return _renamed(kept, depth="level")

    _check_types(old, factors=list, waiting=list, waiting_rows=int, rung=int, rung_age=int)
    return {
        "columns": old["width"],
        "dtype": old["output"],
        **{key: old[key] for key in ("center", "stored_eps", "device")},
        "totals": _renamed(old["totals"], whole_weights="whole"),
        "gram": None if old["gram"] is None else digest(old["gram"]),
        "cleared_noise": old["cleared"],
        "factors": [digest(part) for part in old["factors"]],
        "skipped_steps": 0,
        "retry_in": 0,
    }
