"""Builds the shared library, from the units that changed and the objects of those that did not."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cpu_kernels import ROOT
from cpu_kernels.toolchain.platforms import Platform, native
from cpu_kernels.toolchain.stamps import is_current, library_stamp, unit_stamps
from longaxis.backends.compiled.targets import LIBRARY, Target

FOLDER = ROOT / "build/kernels"
CHECKED_LIBRARY = FOLDER / "checked.bin"
"""For the tests. It checks the bounds of every load and store."""


def _native_builds() -> list[tuple[Path, Platform, bool]]:
    platform = native()
    return [(LIBRARY, platform, False), (CHECKED_LIBRARY, platform, True)] if platform else []


def is_built() -> bool:
    """Whether the library in src/ and the one for the tests are both current."""
    return all(is_current(*each) for each in _native_builds())


def build_both() -> None:
    for each in _native_builds():
        build(*each)


def build(library: Path, platform: Platform, checked: bool = False) -> None:
    if is_current(library, platform, checked):
        return
    # Imported late, since a library that is current needs none of the build's packages.
    from cpu_kernels.toolchain.description import write_description

    here = native()
    if platform.targets[0].is_x86 and not (here and here.targets[0].is_x86):
        # llvmlite assembles only this processor's instructions, and the library holds CPUID.
        raise ValueError(f"The kernels for {platform.name} can be built only on an x86 system.")
    folder = FOLDER / (platform.name + "-checked" * checked)
    folder.mkdir(parents=True, exist_ok=True)
    stamp, units = library_stamp(platform, checked), unit_stamps()
    objects = {
        target: {unit: folder / f"{target.name}-{unit}-{units[unit]}.o" for unit in units}
        for target in platform.targets
    }
    paths = [path for by_unit in objects.values() for path in by_unit.values()]
    # Objects are kept only once they are known to be whole and of these sources.
    with tempfile.TemporaryDirectory(dir=folder) as name, ThreadPoolExecutor() as pool:
        drafts = Path(name)
        list(pool.map(partial(_compile, platform, checked, drafts), objects, objects.values()))
        if library_stamp(platform, checked) != stamp:
            raise RuntimeError("The kernels were edited while they were compiled. Build again.")
        for draft in list(drafts.iterdir()):
            draft.replace(folder / draft.name)
        write_description(platform, stamp, drafts / "description.o")
        _link([drafts / "description.o", *paths], platform, library)
    for outdated in set(folder.glob("*.o")).difference(paths):
        outdated.unlink(missing_ok=True)


def _compile(
    platform: Platform, checked: bool, drafts: Path, target: Target, objects: dict[str, Path]
) -> None:
    """Write those objects that are missing to the folder of drafts."""
    if stale := {unit: drafts / path.name for unit, path in objects.items() if not path.exists()}:
        print(
            f"Compiling {', '.join(stale)} for {drafts.parent.name}, {target.name} ...", flush=True
        )
        # The user's settings for Numba are meant for other programs.
        variables = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
        variables |= {"LONGAXIS_BUILD_TARGET": target.name, "NUMBA_BOUNDSCHECK": str(int(checked))}
        jobs = [part for job in stale.items() for part in job]
        _python(
            "cpu_kernels.toolchain.compiler", platform.name, *jobs, variables=variables, folder=ROOT
        )


def _link(objects: list[Path], platform: Platform, library: Path) -> None:
    # A process that has the old library loaded keeps it, as the new one is another file.
    with tempfile.TemporaryDirectory(dir=library.parent) as name:
        folder = Path(name)
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(FOLDER / "zig"))
        options = ["-dynamic", "-target", platform.zig_target, "-OReleaseFast", "-fstrip"]
        options += [
            "-fno-allow-shlib-undefined",
            "-z",
            "defs",
            "--name",
            "kernels",
            f"-femit-bin={library.name}",
        ]
        _python(
            "ziglang", "build-lib", *options, *objects, variables=os.environ | caches, folder=folder
        )
        (folder / library.name).replace(library)


def _python(*arguments: str | Path, variables: dict[str, str], folder: Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], env=variables, cwd=folder, check=True)
