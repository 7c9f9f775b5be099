"""An estimator as the contents of a model file or of a pickle, and back."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

import numpy as np

from longaxis.api.parameters import (
    is_count,
    read_dtype,
    read_resources,
    read_settings,
    scale_labels,
)
from longaxis.backends.libraries import to_host
from longaxis.model import file, format_1, schema
from longaxis.model.edits import EDITABLE
from longaxis.model.fitted import Fitted
from longaxis.model.schema import FORMAT_VERSION
from longaxis.runners.devices import device_name

_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError),
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
)


def portable(parameters: dict[str, Any]) -> dict[str, Any]:
    """Those parameters that would need a GPU library to be read, in a form that does not."""
    device, scale, changes = parameters.get("device"), parameters.get("scale"), {}
    if device is not None and not isinstance(device, str):
        changes["device"] = device_name(device)
    if hasattr(scale, "__dlpack__") and scale_labels(scale) is None and not hasattr(scale, "iloc"):
        return {**changes, "scale": to_host(scale)}
    return changes


def pickled(fitted: Fitted) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "fit": schema.dump(fitted)}


def unpickled(saved: Any) -> Fitted:
    if not isinstance(saved, dict):
        return format_1.migrate(saved)
    if saved["format_version"] > FORMAT_VERSION:
        raise _too_new("This pickle", saved["format_version"])
    return schema.load(saved["fit"])


def save(
    path: str | os.PathLike[str],
    parameters: dict[str, Any],
    output: str | None,
    fitted: Fitted | None,
    edits: dict[str, Any],
) -> None:
    parameters = {**parameters, **portable(parameters)}
    seed, scale = parameters["random_state"], parameters["scale"]
    if not (seed is None or is_count(seed)):
        parameters["random_state"] = fitted.settings.seed if fitted else None
    _check(parameters)
    if parameters["dtype"] is not None:
        parameters["dtype"] = str(read_dtype(parameters["dtype"]))
    if np.ndim(scale):
        # Labelled divisors lose their labels, so they go in the order of the columns.
        is_matched = fitted and scale_labels(scale) and np.ndim(fitted.settings.scale)
        divisors = (
            fitted.settings.scale if fitted and is_matched else np.ma.filled(to_host(scale), 0)
        )
        parameters["scale"] = np.asarray(divisors, float)
    fit = fitted and schema.dump(fitted)
    file.write(path, {"parameters": parameters, "output": output, "fit": fit, "edits": edits})


def load(
    path: str | os.PathLike[str], names: Collection[str]
) -> tuple[dict[str, Any], str | None, Fitted | None, dict[str, Any]]:
    """What `save` took. `names` are those of the parameters."""
    with open(path, "rb") as opened:
        try:
            version, contents = file.read(opened)
            if version <= FORMAT_VERSION:
                return _checked(version, contents, names)
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a longaxis model ({error}).") from error
    raise _too_new(str(path), version)


def _checked(
    version: int, contents: Any, names: Collection[str]
) -> tuple[dict[str, Any], str | None, Fitted | None, dict[str, Any]]:
    fitted: Fitted | None
    if version == 1:
        parameters, fitted, edits = contents["parameters"], format_1.migrate(contents["state"]), {}
        output = parameters.pop("output")
    elif version == 2 and contents.keys() == {"parameters", "output", "fit", "edits"}:
        parameters, output, edits = (contents[key] for key in ("parameters", "output", "edits"))
        fitted = None if contents["fit"] is None else schema.load(contents["fit"])
    else:
        raise ValueError(f"these are not the keys of format {version}")
    if parameters.keys() != set(names):
        raise ValueError(f"the parameters differ in {sorted(parameters.keys() ^ set(names))}")
    if not (edits.keys() <= set(EDITABLE) and (fitted or edits)):
        raise ValueError("it has neither a fit nor the attributes of one")
    if output not in (None, "default", "pandas", "polars"):
        raise ValueError(f"the output {output!r} is unknown")
    _check(parameters)
    if fitted is not None:
        _check({**parameters, "svd_solver": fitted.settings.solver})
    return parameters, output, fitted, edits


def _check(parameters: dict[str, Any]) -> None:
    given = SimpleNamespace(**parameters)
    read_settings(given)
    read_resources(given.device, given.memory_limit, given.progress)


def _too_new(subject: str, version: int) -> ValueError:
    return ValueError(
        f"{subject} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade longaxis."
    )
