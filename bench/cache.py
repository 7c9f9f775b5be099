"""Inputs and truths, kept on disk between runs."""

import hashlib
import os
from pathlib import Path

VARIABLE = "LONGAXIS_BENCH_CACHE"
VERSION = 1
"""Raise this when an input or a truth is made differently."""


def cached(key, suffix, write):
    """The file for `key`, which `write(path)` makes if it is missing."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get(VARIABLE) or home / "longaxis-bench")
    path = folder / (hashlib.sha256(repr((VERSION, key)).encode()).hexdigest()[:20] + suffix)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}{suffix}")
        try:
            write(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path
