"""A model as the user has edited it, through the attributes that make its affine map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from longaxis.backends.libraries import to_host
from longaxis.dtypes import F32, F64, Host
from longaxis.model.affine import AffineMap
from longaxis.model.record import Model

EDITABLE = ("components_", "mean_", "explained_variance_", "scale_")


class Edited(NamedTuple):
    map: AffineMap
    model: Model | None
    """The fitted model around that map, if its axes are some of the fitted ones, in its units."""
    changed: tuple[str, ...] = ()
    """The attributes that no longer describe the fitted rows."""


@np.errstate(over="ignore")
def attribute(map: AffineMap, name: str) -> Host:
    """A new array with the value of an editable attribute."""
    scale = np.ones(map.width) if map.scale is None else map.scale
    values = dict(zip(EDITABLE, (map.axes, map.mean, map.deviations**2, scale), strict=True))
    return np.array(values[name], map.dtype, order="C")


def differing(model: Model | None, attributes: Mapping[str, Any]) -> dict[str, Host]:
    """On the host, those of the attributes that are not as they were fitted."""
    edits = {}
    for name in (name for name in EDITABLE if name in attributes):
        absent = {"mean_": 0.0, "scale_": 1.0}.get(name, np.empty(0))
        value = np.asarray(to_host(absent if attributes[name] is None else attributes[name]))
        fitted = model and (model.map.axes if name == "components_" else attribute(model.map, name))
        if fitted is None or not np.array_equal(value, fitted):
            edits[name] = value
    return edits


def apply(model: Model | None, edits: Mapping[str, Host]) -> Edited:
    """Without a model, the edits must hold the axes and the mean."""
    if model is not None and not edits:
        return Edited(model.map, model)
    axes = _checked("components_", edits.get("components_", model and model.map.axes), None)
    if model is not None and model.map.width == axes.shape[1]:
        map, rows = model.map, _fitted_rows(axes, model.map.axes)
    else:
        inherited = {} if model is None else {n: attribute(model.map, n) for n in EDITABLE[1:3]}
        scale = {} if model is None or model.map.scale is None else {"scale_": model.map.scale}
        edits, zeros, none = {**inherited, **scale, **edits}, np.zeros(axes.shape[1]), np.empty(0)
        map, rows, model = (
            AffineMap(axes, None, zeros, zeros, None, none, none > 0, zeros),
            None,
            None,
        )
    variances = edits.get("explained_variance_", attribute(map, "explained_variance_"))
    uncounted = attribute(map, "explained_variance_")[~map.counted]
    changed = []
    if model is not None and rows is not None:
        model, is_leading = model.selected(rows), np.array_equal(rows, np.arange(len(rows)))
        signs = np.where((model.map.axes == axes).all(axis=1), 1, -1).astype(map.dtype)[:, None]
        low = None if model.map.axes_low is None else model.map.axes_low * signs
        map = model.map._replace(axes=model.map.axes * signs, axes_low=low)
        # Dropping trailing components takes their variances along.
        variances = variances[: len(rows)] if is_leading and variances.ndim else variances
    else:
        map, changed = map._replace(axes=axes, axes_low=None), ["components_"]

    mean = _checked("mean_", edits.get("mean_", map.mean), map.width)
    same, rounded = mean == map.mean, mean.astype(map.dtype)
    low = np.where(same, map.mean_low + (map.mean - rounded), mean - rounded.astype(F64))
    map = map._replace(mean=rounded, mean_low=low)
    if "scale_" in edits:
        scale_ = _checked("scale_", edits["scale_"], map.width).astype(F64)
        if not (scale_ > 0).all():
            raise ValueError("scale_ holds divisors, which must be above zero.")
        map, changed = map._replace(scale=scale_), [*changed, "scale_"]
    if not np.array_equal(variances, attribute(map, "explained_variance_")):
        if variances.size or len(map.deviations):
            variances = _checked("explained_variance_", variances, variances.size)
        if (variances < 0).any():
            raise ValueError("explained_variance_ holds a negative variance.")
        counted = (variances > 0) & ~np.isin(variances, uncounted)
        map = map._replace(deviations=np.sqrt(variances, dtype=F64), counted=counted)
        changed.append("explained_variance_")
    is_kept = model is not None and set(changed) <= {"explained_variance_"}
    return Edited(map, model._replace(map=map) if model and is_kept else None, tuple(changed))


def _checked(name: str, value: Any, length: int | None) -> Host:
    """A matrix, or with `length` a vector, of finite floats. A scalar stands for a whole vector."""
    if value.dtype.kind not in "biuf" or not np.isfinite(value).all():
        raise ValueError(f"{name} must hold finite, real numbers.")
    if length is None and (value.ndim != 2 or not value.shape[1]):
        raise ValueError(f"components_ must have one row per component, not shape {value.shape}.")
    if length is not None and value.shape not in ((), (length,), (1, length)):
        raise ValueError(f"{name} has shape {value.shape}, but components_ needs ({length},).")
    value = value if length is None else np.broadcast_to(value.ravel(), length)
    return value.astype(F32 if value.dtype.kind == "f" and value.itemsize <= 4 else F64)


def _fitted_rows(axes: Host, fitted: Host) -> Host | None:
    """Which fitted axis each row is, up to its sign. None if any is not one, or is there twice."""

    def key(row: Host) -> int:
        # Adding 0 turns −0 into 0.
        return hash((row.astype(F64) * np.sign(row[np.abs(row).argmax()]) + 0.0).tobytes())

    places = {key(row): place for place, row in enumerate(fitted)}
    rows = [places.pop(key(row), -1) for row in axes]
    return None if -1 in rows else np.array(rows, np.intp)
