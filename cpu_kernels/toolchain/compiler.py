"""Compiles units of kernels to object files, for the target that the environment names.

python -m cpu_kernels.toolchain.compiler PLATFORM UNIT OBJECT [UNIT OBJECT ...]
"""

from __future__ import annotations

import gc
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from cpu_kernels.declare import TARGET, VARIANTS
from cpu_kernels.toolchain.boundary import add_entry
from cpu_kernels.toolchain.objects import write_object
from cpu_kernels.toolchain.platforms import PLATFORMS, Platform
from cpu_kernels.toolchain.stamps import UNITS


class _Code(codegen.JITCodeLibrary):
    """One function's LLVM code as Numba writes it.

    Numba would optimise it, with a copy of all that it calls, and compile it for this processor.
    Doing that once for a whole unit is several times as fast, and works for any processor.
    """

    def add_llvm_module(self, module: Any) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def gather(self, found: dict[_Code, Any]) -> None:
        """Add its module, and those of all that it calls."""
        if self not in found:
            found[self] = self._final_module
            for callee in self._linking_libraries:
                callee.gather(found)


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _Code

    def set_env(self, name: str, environment: Any) -> None:
        """An environment holds Python objects, and kernels have none."""


def compile_unit(unit: str, platform: Platform, path: Path) -> None:
    context, names = cpu_target.target_context, [f"cpu_kernels.{name}" for name in UNITS[unit]]
    for name in names:
        import_module(name)
    variants = [variant for variant in VARIANTS if variant.function.__module__ in names]
    entries, modules = context.create_module(unit), dict[_Code, Any]()
    for variant in variants:
        variant.function.compile(variant.arguments)
        compiled = variant.function.overloads[variant.arguments]
        compiled.library.gather(modules)
        add_entry(context, entries, variant, compiled)
    whole = binding.parse_assembly(str(entries))
    for module in modules.values():
        whole.link_in(module, preserve=True)
    write_object(whole, {variant.symbol for variant in variants}, platform, TARGET, path)


def main(platform: str, *jobs: str) -> None:
    # Numba makes many objects and frees few, so collecting them would only take time.
    gc.disable()
    cpu_target.target_context._internal_codegen = _Codegen("kernels")
    with global_compiler_lock:
        for unit, path in zip(jobs[::2], jobs[1::2], strict=True):
            compile_unit(unit, PLATFORMS[platform], Path(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
