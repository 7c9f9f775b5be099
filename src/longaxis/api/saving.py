"""An estimator as the contents of a model file or of a pickle, and back."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from longaxis.api.parameters import (
    PER_COLUMN,
    column_labels,
    is_count,
    read_dtype,
    read_resources,
    read_settings,
)
from longaxis.backends.libraries import to_host
from longaxis.dtypes import Host
from longaxis.model import edits, file, format_1, format_2, format_3, schema
from longaxis.model.file import PathOrFile
from longaxis.model.fitted import Fitted
from longaxis.model.schema import FORMAT_VERSION
from longaxis.runners.devices import device_name

_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError),
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
)


class Contents(NamedTuple):
    parameters: dict[str, Any]
    output: str | None
    """The choice of `set_output`."""
    fitted: Fitted | None
    assigned: dict[str, Host]
    """The edits, and any feature names that were assigned."""


def portable(parameters: Mapping[str, object]) -> dict[str, object]:
    """Those parameters that would need a GPU library to be read, in a form that does not."""
    device, changes = parameters.get("device"), dict[str, object]()
    if device is not None and not isinstance(device, str):
        changes["device"] = device_name(device)
    for name in PER_COLUMN:
        value = parameters.get(name)
        if hasattr(value, "__dlpack__") and not (column_labels(value) or hasattr(value, "iloc")):
            changes[name] = to_host(value)
    return changes


def pickled(fitted: Fitted) -> dict[str, object]:
    return {"format_version": FORMAT_VERSION, "fit": schema.dump(fitted)}


def unpickled(saved: object) -> Fitted:
    if not isinstance(saved, dict):
        return format_1.migrate(saved)
    if saved["format_version"] > FORMAT_VERSION:
        raise _too_new("This pickle", saved["format_version"])
    return _migrated(saved["format_version"], saved["fit"])


def _migrated(version: int, saved: Any) -> Fitted:
    saved = format_2.migrate(saved) if version <= 2 else saved
    return schema.load(format_3.migrate(saved) if version <= 3 else saved)


def save(path: PathOrFile, contents: Contents) -> None:
    parameters, output, fitted, assigned = contents
    parameters = {**parameters, **portable(parameters)}
    seed = parameters["random_state"]
    if not (seed is None or is_count(seed)):
        parameters["random_state"] = fitted.settings.seed if fitted else None
    _check(parameters)
    if parameters["dtype"] is not None:
        parameters["dtype"] = str(read_dtype(parameters["dtype"]))
    for name in PER_COLUMN:
        if np.ndim(value := parameters[name]):
            # Labelled values lose their labels, so they go in the order of the columns.
            if (
                fitted
                and (column_labels(value) or hasattr(value, "iloc"))
                and np.ndim(getattr(fitted.settings, name))
            ):
                value = getattr(fitted.settings, name)
            parameters[name] = np.ma.filled(to_host(value), 0).astype(float)
    saved = {"fit": fitted and schema.dump(fitted), "edits": schema.dump_edits(assigned)}
    file.write(path, {"parameters": parameters, "output": output, **saved})


def load(path: PathOrFile, parameter_names: Collection[str]) -> Contents:
    name = file.name_of(path)
    with file.opened(path) as opened:
        try:
            version, saved = file.read(opened)
            if version <= FORMAT_VERSION:
                return _checked(_contents(version, saved), set(parameter_names))
        except _DAMAGE as error:
            raise ValueError(f"{name} is damaged, or is not a longaxis model ({error}).") from error
    raise _too_new(name, version)


def _contents(version: int, saved: Any) -> Contents:
    if version == 1 and saved.keys() == {"parameters", "state"}:
        output = saved["parameters"].pop("output")
        return Contents(
            format_1.LATER_PARAMETERS | saved["parameters"],
            output,
            format_1.migrate(saved["state"]),
            {},
        )
    if version in (2, 3, 4) and saved.keys() == {"parameters", "output", "fit", "edits"}:
        fitted = None if saved["fit"] is None else _migrated(version, saved["fit"])
        assigned = schema.load_edits(saved["edits"], fitted)
        later = format_3.LATER_PARAMETERS if version <= 3 else {}
        return Contents(later | saved["parameters"], saved["output"], fitted, assigned)
    raise ValueError(f"these are not the keys of format {version}")


def _checked(contents: Contents, names: set[str]) -> Contents:
    parameters, output, fitted, assigned = contents
    if parameters.keys() != names:
        raise ValueError(f"the parameters differ in {sorted(parameters.keys() ^ names)}")
    if output not in (None, "default", "pandas", "polars"):
        raise ValueError(f"the output {output!r} is unknown")
    if not isinstance(parameters["device"], str | None):
        raise ValueError("the device is not a name")
    _check(parameters)
    if fitted is not None:
        _check({**parameters, "svd_solver": fitted.settings.solver})
    changes = {name: value for name, value in assigned.items() if name in edits.EDITABLE}
    if changes or fitted is None:
        edits.apply(fitted.model if fitted else None, changes)
    return contents


def _check(parameters: Mapping[str, object]) -> None:
    given = SimpleNamespace(**parameters)
    read_settings(given)
    read_resources(given.device, given.memory_limit, given.progress)


def _too_new(subject: str, version: int) -> ValueError:
    return ValueError(
        f"{subject} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade longaxis."
    )
