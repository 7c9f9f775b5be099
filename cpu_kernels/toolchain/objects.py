"""From LLVM code to an object file for any platform."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from llvmlite import binding

from cpu_kernels.toolchain.platforms import Platform
from longaxis.backends.compiled.targets import Target


def write_object(
    module: Any, exported: set[str], platform: Platform, target: Target | None, path: Path
) -> None:
    """Without a target, the code runs on every processor of the platform."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    machine = binding.Target.from_triple(platform.triple).create_target_machine(
        cpu=_tuning(target),
        features=",".join(f"+{name}" for name in sorted(target.features if target else ())),
        opt=3,
        reloc="pic",
        codemodel="small",
    )
    module.triple, module.data_layout = platform.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name in exported:
            value.storage_class = "dllexport" if "windows" in platform.name else "default"
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    path.write_bytes(machine.emit_object(module))


def _tuning(target: Target | None) -> str:
    """The level of x86 whose instructions are just the target's features."""
    return {"avx512": "x86-64-v4", "avx2": "x86-64-v3"}.get(
        target.name if target else "", "generic"
    )
