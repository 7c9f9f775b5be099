"""How much of the host's memory this process may use."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

if sys.platform != "win32":
    import resource

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def host_memory() -> int:
    """In bytes. It is the total and not what is free, so that every run makes the same plan."""
    if sys.platform != "win32":
        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if 0 < limit < 2**60:
            # This limit counts the libraries too, and whatever is mapped already.
            return min(_fixed_memory(), max(1, limit - psutil.Process().memory_info().vms))
    return _fixed_memory()


@cache
def _fixed_memory() -> int:
    """The machine's memory, or the limit of a Linux control group, as in a container, if lower."""
    limits = [int(psutil.virtual_memory().total)]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            for name in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(int((_GROUPS / name).read_text()))
    return min(limits)


# Reading those files takes longer than a small fit, so it is part of the import.
_fixed_memory()
