"""The part of the library that describes it and the processor. It runs on any processor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from llvmlite import binding, ir

from cpu_kernels.toolchain.objects import write_object
from cpu_kernels.toolchain.platforms import Platform

_I8, _I32 = ir.IntType(8), ir.IntType(32)
_EAX, _EBX, _ECX = 0, 1, 2
_YMM, _ZMM = 0x06, 0xE6
"""The bits of XCR0 that show that the operating system saves those registers."""
_X86_FEATURES = {
    # CPUID's leaf, subleaf, register and bit, and the state that the instructions need.
    "fma": (1, 0, _ECX, 12, _YMM),
    "movbe": (1, 0, _ECX, 22, 0),
    "popcnt": (1, 0, _ECX, 23, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "lzcnt": (0x80000001, 0, _ECX, 5, 0),
}
_HAS_XCR0 = 27


def write_description(platform: Platform, stamp: str, path: Path) -> None:
    """`stamp()`, `feature_names()`, and `feature_bits()` with one bit for each of those names."""
    module, is_x86 = ir.Module(), platform.targets[0].is_x86
    for name, text in {
        "stamp": stamp,
        "feature_names": " ".join(_X86_FEATURES) if is_x86 else "neon",
    }.items():
        letters = ir.Constant(ir.ArrayType(_I8, len(text) + 1), bytearray(f"{text}\0".encode()))
        constant = ir.GlobalVariable(module, letters.type, f"{name}_text")
        constant.initializer, constant.global_constant = letters, True
        _start(module, name, constant.type).ret(constant)
    builder = _start(module, "feature_bits", _I32)
    # Every 64-bit ARM processor has NEON.
    builder.ret(_x86_bits(builder) if is_x86 else _I32(1))
    if "windows" in platform.name:
        # Windows calls this when it loads a library, and 1 tells it that all is well.
        _start(module, "DllMainCRTStartup", _I32).ret(_I32(1))
    exported = {function.name for function in module.functions}
    write_object(binding.parse_assembly(str(module)), exported, platform, None, path)


def _start(module: Any, name: str, result: Any) -> Any:
    return ir.IRBuilder(ir.Function(module, ir.FunctionType(result, []), name).append_basic_block())


def _x86_bits(builder: Any) -> Any:
    def instruction(name: str, results: int, constraints: str, *operands: int) -> list[Any]:
        signature = ir.FunctionType(ir.LiteralStructType([_I32] * results), [_I32] * len(operands))
        found = builder.asm(signature, name, constraints, list(map(_I32, operands)), True)
        return [builder.extract_value(found, index) for index in range(results)]

    def cpuid(leaf: int, subleaf: int) -> list[Any]:
        return instruction("cpuid", 4, "={ax},={bx},={cx},={dx},{ax},{cx}", leaf, subleaf)

    def has(value: Any, bits: int) -> Any:
        return builder.icmp_unsigned("==", builder.and_(value, _I32(bits)), _I32(bits))

    # CPUID is slow in a virtual machine, so each leaf is asked for once.
    leaves = {(0, 0), *(place[:2] for place in _X86_FEATURES.values())}
    answers = {leaf: cpuid(*leaf) for leaf in sorted(leaves)}
    # Every processor with AVX2 has leaf 7 and XCR0. An older one may answer with noise, or trap.
    has_leaves = builder.icmp_unsigned(">=", answers[0, 0][_EAX], _I32(7))
    is_recent = builder.and_(has_leaves, has(answers[1, 0][_ECX], 1 << _HAS_XCR0))
    with builder.if_then(builder.not_(is_recent)):
        builder.ret(_I32(0))
    saved, bits = instruction("xgetbv", 2, "={ax},={dx},{cx}", 0)[0], _I32(0)
    for index, (leaf, subleaf, register, bit, state) in enumerate(_X86_FEATURES.values()):
        is_usable = builder.and_(has(answers[leaf, subleaf][register], 1 << bit), has(saved, state))
        bits = builder.or_(bits, builder.select(is_usable, _I32(1 << index), _I32(0)))
    return bits
