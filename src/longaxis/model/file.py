"""Model files: one .npz of plain arrays, and a JSON header that says how they fit together."""

from __future__ import annotations

import io
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from longaxis.dtypes import Host
from longaxis.model.schema import FORMAT_VERSION

type PathOrFile = str | os.PathLike[str] | IO[bytes]


def write(target: PathOrFile, contents: Mapping[str, object]) -> None:
    arrays: dict[str, Any] = {"format_version": np.array(FORMAT_VERSION)}

    def set_aside(array: Host | np.generic) -> object:
        if isinstance(array, np.generic):
            return array.item()
        arrays[name := f"array_{len(arrays)}"] = array
        return {"array": name}

    arrays["header"] = np.frombuffer(json.dumps(contents, default=set_aside).encode(), np.uint8)
    if isinstance(target, str | os.PathLike):
        _write_path(target, arrays)
    else:
        _write_object(_binary(target, "write"), arrays)


def opened(source: PathOrFile) -> IO[bytes]:
    """Opens a source for `read`. A file object is copied, so it need not seek and stays open."""
    if isinstance(source, bytes) and 0 in source:
        raise TypeError("These bytes are no path. If they hold a model, pass io.BytesIO(data).")
    if isinstance(source, str | bytes | os.PathLike):
        return open(source, "rb")
    if not (data := _binary(source, "read").read()):
        raise ValueError(
            f"{name_of(source)} has nothing left to read. If the model was just saved to it, call "
            "its seek(0) first."
        )
    return io.BytesIO(data)


def name_of(source: PathOrFile) -> str:
    """What to call the source in an error message."""
    if isinstance(source, str | bytes | os.PathLike):
        return str(source)
    return name if isinstance(name := getattr(source, "name", None), str) else "The file object"


def _binary(file: IO[bytes], method: str) -> IO[bytes]:
    if not hasattr(file, method):
        raise TypeError(
            f"path must be a path, or a binary file object with a {method} method, not "
            f"{type(file).__name__}."
        )
    # The wrappers of tempfile are text files without being of that class.
    if isinstance(file, io.TextIOBase) or isinstance(
        getattr(file, "buffer", None), io.BufferedIOBase
    ):
        raise TypeError(f"{name_of(file)} is open for text. Open it with the mode '{method[0]}b'.")
    return file


def _write_object(file: IO[bytes], arrays: dict[str, Any]) -> None:
    # In memory first, since a zip archive is written with seeks, which an upload cannot make.
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    rest = archive.getvalue()
    # An unbuffered file may take only a part. Some other objects return no count.
    while (count := file.write(rest)) is not None and count < len(rest):
        if not count:
            raise OSError(
                f"{name_of(file)} took none of the last {len(rest):,} bytes of the model."
            )
        rest = rest[count:]
    # Without a flush, a program that now opens the file by its name could find it empty.
    if hasattr(file, "flush"):
        file.flush()


def _write_path(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    # Beside the target, so that the rename is atomic and a failure leaves the old file whole.
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    try:
        with temporary.open("xb") as file:
            if target.exists():
                _copy_permissions(target, temporary)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read(file: IO[bytes]) -> tuple[int, Any]:
    """The format version and, unless that is newer than this release, the contents."""
    with zipfile.ZipFile(file) as archive:
        # This keeps a file from claiming more memory than its own size.
        if sum(member.file_size for member in archive.infolist()) > file.seek(0, os.SEEK_END):
            raise ValueError("it unpacks to more than its own size")
        # NumPy stops reading at an array's end, and so can miss a wrong checksum.
        if (damaged := archive.testzip()) is not None:
            raise ValueError(f"{damaged} fails its checksum")
        stamp = _read_array(archive, "format_version")
        if stamp.ndim or stamp.dtype.kind not in "iu":
            raise ValueError("its format version is not a whole number")
        version = int(stamp)
        if version > FORMAT_VERSION:
            return version, None
        unread = {name.removesuffix(".npy") for name in archive.namelist()}
        unread -= {"format_version", "header"}

        def fill_in(saved: dict[str, str]) -> dict[str, str] | Host:
            if saved.keys() != {"array"}:
                return saved
            unread.remove(saved["array"])
            return _read_array(archive, saved["array"])

        contents = json.loads(_read_array(archive, "header").tobytes(), object_hook=fill_in)
        if unread:
            raise ValueError(f"{min(unread)} is no part of a model")
        return version, contents


def _read_array(archive: zipfile.ZipFile, name: str) -> Host:
    with archive.open(f"{name}.npy") as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not a plain array")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(member.name).file_size:
            raise ValueError(f"{name} is shorter than its shape {shape}")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _copy_permissions(source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        status = source.stat()
        # Only root may give a file away, and only a member may give it to a group.
        for owner, group in ((status.st_uid, -1), (-1, status.st_gid)):
            with suppress(PermissionError):
                os.chown(target, owner, group)
    shutil.copymode(source, target)
