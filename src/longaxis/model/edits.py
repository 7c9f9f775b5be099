"""A model as the user has edited it, through the attributes that make its affine map."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from longaxis.backends.cuda.copies import Memo, downloaded
from longaxis.dtypes import F32, F64, Host
from longaxis.model.affine import AffineMap
from longaxis.model.record import Model

AXES, MEAN, VARIANCES, SCALE = EDITABLE = ("components_", "mean_", "explained_variance_", "scale_")

Edits = Mapping[str, Host]
"""The editable attributes that differ from the fitted ones, by name."""


class EditedModelError(ValueError, AttributeError):
    """The edited attributes do not determine a result. `hasattr` then returns False."""


class Edited(NamedTuple):
    map: AffineMap
    model: Model | None
    """The fitted model around that map. None unless it has fitted axes and the fitted scale."""
    changed: tuple[str, ...] = ()
    """The attributes that no longer describe the fitted rows."""


@np.errstate(over="ignore")
def attribute(map: AffineMap, name: str) -> Host:
    """The value of an editable attribute. It may share memory with the map."""
    scale = np.ones(map.width) if map.scale is None else map.scale
    values = {AXES: map.axes, MEAN: map.mean, VARIANCES: map.deviations**2, SCALE: scale}
    return np.asarray(values[name], map.dtype)


def differing(model: Model | None, attributes: Mapping[str, object], memo: Memo) -> dict[str, Host]:
    """The edits among an estimator's attributes, on the host."""
    # scikit-learn's scalers use None for a step that is left out.
    neutral = {MEAN: 0.0, SCALE: 1.0}
    edits = {}
    for name in filter(attributes.__contains__, EDITABLE):
        given = attributes[name]
        given = neutral.get(name, ()) if given is None else given
        value = np.asarray(downloaded(memo, name, given))
        if model is None or not np.array_equal(value, attribute(model.map, name)):
            edits[name] = value
    return edits


def checked(model: Model | None, edits: Edits) -> dict[str, Host]:
    """The edits as float arrays whose shapes agree. Without a model they need axes and a mean."""
    if model is None and not {AXES, MEAN} <= edits.keys():
        raise EditedModelError("A model without a fit needs both components_ and mean_.")
    arrays = {name: _floats(name, value) for name, value in edits.items()}
    axes = model.map.axes if model and AXES not in arrays else arrays[AXES]
    if axes.ndim != 2 or not axes.shape[1]:
        raise EditedModelError(f"components_ needs one row per component, not shape {axes.shape}.")
    width = axes.shape[1]
    fitted = {} if model is None else {MEAN: model.map.mean, SCALE: model.map.scale}
    for name in (MEAN, SCALE):
        value = arrays.get(name, fitted.get(name))
        if value is not None and value.shape not in ((), (width,), (1, width)):
            raise EditedModelError(
                f"{name} has shape {value.shape}, but components_ has {width} columns."
            )
        if name in arrays:
            arrays[name] = np.broadcast_to(arrays[name].ravel(), width)
    if SCALE in arrays and not (arrays[SCALE] > 0).all():
        raise EditedModelError("scale_ holds divisors, which must be above zero.")
    if VARIANCES in arrays and (arrays[VARIANCES].ndim != 1 or (arrays[VARIANCES] < 0).any()):
        raise EditedModelError("explained_variance_ must be a vector with no negative entry.")
    return arrays


def apply(fitted: Model | None, edits: Edits) -> Edited:
    if fitted is not None and not edits:
        return Edited(fitted.map, fitted)
    edits = checked(fitted, edits)
    map, model = _with_axes(fitted, edits.get(AXES))
    changed = [] if model else [AXES]
    map = _with_mean(map, edits.get(MEAN, map.mean))
    if SCALE in edits:
        map, model = map._replace(scale=edits[SCALE].astype(F64)), None
        changed.append(SCALE)
    # The variances of chosen axes are whatever the attribute holds, as in scikit-learn.
    if VARIANCES in edits or (fitted and AXES not in changed):
        variances = _variances(fitted, edits)[: variance_count(fitted, edits)]
        if not np.array_equal(variances, attribute(map, VARIANCES)):
            map = _with_variances(map, variances, fitted)
            changed.append(VARIANCES)
    return Edited(map, model._replace(map=map) if model else None, tuple(changed))


def variance_count(model: Model | None, edits: Edits) -> int | None:
    """How many variances remain if trailing rows of the axes were dropped, or else None."""
    axes, variances = edits.get(AXES), _variances(model, edits)
    if model is None or axes is None or (axes.ndim, variances.ndim) != (2, 1):
        return None
    rows = fitted_rows(axes, model.map.axes) if len(axes) < len(variances) else None
    if rows is None:
        return None
    is_in_order = np.array_equal(rows, np.arange(len(rows)))
    is_paired = np.array_equal(attribute(model.map, VARIANCES)[rows], variances[: len(rows)])
    return len(rows) if is_in_order or is_paired else None


def _variances(model: Model | None, edits: Edits) -> Host:
    return edits.get(VARIANCES, attribute(model.map, VARIANCES) if model else np.empty(0))


def _with_axes(model: Model | None, axes: Host | None) -> tuple[AffineMap, Model | None]:
    """The map, and the model of these axes if they are a choice of the fitted ones."""
    if axes is None:
        assert model is not None
        return model.map, model
    zeros, empty = np.zeros(axes.shape[1]), np.empty(0)
    if model is None:
        return AffineMap(axes, None, zeros, zeros, None, empty, empty > 0, zeros), None
    if (rows := fitted_rows(axes, model.map.axes)) is not None:
        chosen = model.selected(rows)
        map = chosen.map
        signs = np.where((map.axes == axes).all(axis=1), 1, -1).astype(map.dtype)[:, None]
        low = None if map.axes_low is None else map.axes_low * signs
        return map._replace(axes=map.axes * signs, axes_low=low), chosen
    map = model.map
    if map.width != axes.shape[1]:
        map = AffineMap(map.axes, None, zeros, zeros, None, map.deviations, map.counted, zeros)
    return map._replace(axes=axes.astype(np.result_type(axes, map.axes)), axes_low=None), None


def _with_mean(map: AffineMap, mean: Host) -> AffineMap:
    rounded = mean.astype(map.dtype)
    # Entries that were left alone keep the digits that the attribute's type cannot show.
    low = np.where(mean == map.mean, map.mean_low, 0.0) + (mean.astype(F64) - rounded)
    return map._replace(mean=rounded, mean_low=low)


def _with_variances(map: AffineMap, variances: Host, fitted: Model | None) -> AffineMap:
    if np.isinf(variances).any():
        raise EditedModelError("explained_variance_ must hold finite, real numbers.")
    # A variance at the noise level stays noise wherever it is moved to.
    noise = attribute(fitted.map, VARIANCES)[~fitted.map.counted] if fitted else ()
    counted = (variances > 0) & ~np.isin(variances, noise)
    return map._replace(deviations=np.sqrt(variances, dtype=F64), counted=counted)


def _floats(name: str, value: Host) -> Host:
    # The fitted variances of huge data can overflow, and may still be chosen from.
    is_real = value.dtype.kind in "biuf"
    if not (is_real and (~np.isnan(value) if name == VARIANCES else np.isfinite(value)).all()):
        raise EditedModelError(f"{name} must hold finite, real numbers.")
    return value.astype(F32 if value.dtype.kind == "f" and value.itemsize <= 4 else F64)


def fitted_rows(axes: Host, fitted: Host) -> Host | None:
    """Which fitted axis each row is, up to its sign. None if any is not one, or is there twice."""
    if axes.shape[1] != fitted.shape[1] or axes.dtype.kind not in "iuf":
        return None

    def key(row: Host) -> int:
        # Adding 0 turns −0 into 0.
        return hash((row.astype(F64) * np.sign(row[np.abs(row).argmax()]) + 0.0).tobytes())

    places = {key(row): place for place, row in enumerate(fitted)}
    rows = [places.pop(key(row), -1) for row in axes]
    return None if -1 in rows else np.array(rows, np.intp)
