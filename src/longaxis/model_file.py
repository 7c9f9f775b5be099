"""Model files: one .npz of plain arrays, and a JSON header that says how they fit together."""

from __future__ import annotations

import json
import os
import secrets
import zipfile
import zlib
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from longaxis.dtypes import Host
from longaxis.engine import Settings
from longaxis.model import Model
from longaxis.parameters import is_count, read_dtype
from longaxis.report import Report
from longaxis.sources.layout import Layout
from longaxis.sources.weights import Totals
from longaxis.state import State
from longaxis.streams.part import Part
from longaxis.streams.stream import Stream

FORMAT_VERSION = 1
"""The names and fields of the records below are the format. To change one, raise this, migrate
older headers in `read`, and add a file of the new version to the tests."""

_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Layout, Settings, Stream, Part, Model, Report, Totals)
}


def write(path: str | os.PathLike[str], parameters: dict[str, Any], state: State) -> None:
    parameters = dict(parameters)
    if parameters["dtype"] is not None:
        parameters["dtype"] = str(read_dtype(parameters["dtype"]))
    if np.ndim(parameters["scale"]):
        # Labelled divisors lose their labels, so they go in the order of the columns.
        labelled = hasattr(parameters["scale"], "iloc")
        given = state.settings.scale if labelled else parameters["scale"]
        parameters["scale"] = np.asarray(given, float)
    if not (parameters["random_state"] is None or is_count(parameters["random_state"])):
        parameters["random_state"] = state.settings.seed
    arrays: dict[str, Any] = {}
    header = {
        section: {
            name: _encode(value, f"{section}.{name}", arrays) for name, value in items.items()
        }
        for section, items in (("parameters", parameters), ("state", state.__getstate__()))
    }
    arrays["format_version"] = np.array(FORMAT_VERSION)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)

    # Beside the target, so that the rename is atomic and a failure leaves the old file whole.
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    try:
        with temporary.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], State]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # NumPy stops reading at an array's end, and so can miss a wrong checksum.
                if (member := archive.testzip()) is not None:
                    raise ValueError(f"{member} fails its checksum")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                version = int(arrays["format_version"])
                if version <= FORMAT_VERSION:
                    header = json.loads(arrays["header"].tobytes())
                    parameters, state = (
                        {name: _decode(value, arrays) for name, value in header[section].items()}
                        for section in ("parameters", "state")
                    )
                    return parameters, State(**state)
        except (
            ValueError,
            KeyError,
            TypeError,
            OSError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(f"{path} is damaged, or is not a longaxis model ({error}).") from error
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade longaxis."
    )


def _encode(value: Any, key: str, arrays: dict[str, Host]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if is_dataclass(value) or isinstance(value, Settings):
        names = value._fields if isinstance(value, Settings) else [f.name for f in fields(value)]
        parts = {name: _encode(getattr(value, name), f"{key}.{name}", arrays) for name in names}
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [_encode(item, f"{key}.{index}", arrays) for index, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Any) -> Any:
    match value:
        case {"array": key}:
            return arrays[key]
        case {"dtype": name}:
            return np.dtype(name)
        case {"record": kind, "fields": parts}:
            return _RECORDS[kind](**{name: _decode(part, arrays) for name, part in parts.items()})
        case list():
            return tuple(_decode(item, arrays) for item in value)
    return value
