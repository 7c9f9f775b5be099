"""The migration from format 1, whose keys were the names of its classes' fields."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from longaxis.dtypes import F64, Host
from longaxis.model import schema
from longaxis.model.fitted import Fitted
from longaxis.model.report import Report
from longaxis.old_pickles import Record


def plain(value: Any) -> Any:
    """The records of a file's header, or of a pickle, as dicts and lists."""
    match value:
        case Record():
            return plain(value.fields)
        case Report():
            return plain(vars(value))
        case {"record": _, "fields": fields}:
            return plain(fields)
        case {"dtype": str(name)} if len(value) == 1:
            return name
        case dict():
            return {name: plain(part) for name, part in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case np.dtype():
            return value.name
    return value.item() if isinstance(value, np.generic) else value


def migrate(state: Any) -> Fitted:
    old = plain(state)
    layout, settings, model, stream = (old[k] for k in ("layout", "settings", "solved", "stream"))
    del settings["scale_names"]
    saved = {
        "columns": {
            "count": layout["width"],
            "labels": layout["names"],
            "labelling": "names" if layout["named"] else "positions",
            "masked": layout["masked"],
        },
        "settings": settings,
        "model": model and _model(model, layout["masked"]),
        "stream": stream and _stream(stream),
    }
    return schema.load(saved, stream["waiting"] if stream else ())


def _renamed(old: dict[str, Any], **new_from_old: str) -> dict[str, Any]:
    new_names = {before: after for after, before in new_from_old.items()}
    return {new_names.get(name, name): value for name, value in old.items()}


def _model(old: dict[str, Any], masked: list[int]) -> dict[str, Any]:
    map_keys = ("axes", "axes_low", "mean", "mean_low", "scale", "deviations", "column_deviations")
    report, totals = _renamed(old["report"], above_noise="counted"), old["totals"]
    samples = int(totals["weight"]) if totals["whole"] else totals["weighted_rows"]
    varying = int(np.count_nonzero(old["column_deviations"]))
    left_out = min(samples - 1, varying) - len(old["shares"])
    shares, multiplicities = _with_power_sums(old["tail"], max(left_out, 1))
    # The rule by which format 1 warned.
    in_doubt = (
        left_out > 0 and report["above_noise"].all() and old["tail"][0] < 4 * old["tail_rounding"]
    )
    return {
        "map": {
            **{k: old[k] for k in map_keys},
            "above_noise": report["above_noise"],
            "masked": masked,
        },
        **{key: old[key] for key in ("noise_levels", "shares", "total_deviation")},
        "tail_shares": shares,
        "tail_multiplicities": multiplicities,
        "tail_doubt": old["tail_rounding"] if in_doubt else 0.0,
        "tail_noise": old["least_deviation"],
        "totals": _renamed(totals, whole_weights="whole"),
        "report": report,
    }


def _with_power_sums(sums: Host, count: int) -> tuple[Host, Host]:
    """Two values that stand in for `count`, with their first three power sums: Gauss's rule."""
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


def _stream(old: dict[str, Any]) -> dict[str, Any]:
    def digest(part: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in part.items() if name != "is_gram"}
        return _renamed({**kept, "matrix": part["matrix"].astype(F64)}, depth="level")

    return {
        "columns": old["width"],
        "dtype": old["output"],
        **{key: old[key] for key in ("center", "stored_eps", "device")},
        "totals": _renamed(old["totals"], whole_weights="whole"),
        "gram": old["gram"] and digest(old["gram"]),
        "cleared_noise": old["cleared"],
        "factors": [digest(part) for part in old["factors"]],
        "skipped_steps": 0,
        "retry_in": 0,
    }
