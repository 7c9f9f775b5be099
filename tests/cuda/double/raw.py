"""RawKernel, which runs the kernel's own source on the CPU, one thread after another.

That serves kernels whose threads share nothing but atomic totals. The shim offers no more.
"""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.cuda.double import machine
from tests.cuda.double.arrays import ndarray

COMPILER = shutil.which("c++") if os.name == "posix" else None

_SHIM = """
#define __global__
#define __device__ static inline
#define fabs __builtin_fabs
#define rint __builtin_rint
#define fabsf __builtin_fabsf
#define fminf __builtin_fminf
#define fmaxf __builtin_fmaxf
static unsigned __byte_perm(unsigned x, unsigned y, unsigned picks) {
    unsigned long long both = x | (unsigned long long) y << 32, out = 0;
    for (int i = 0; i < 4; i++) out |= (both >> (picks >> 4 * i & 7) * 8 & 255) << 8 * i;
    return out;
}
static void atomicMax(unsigned* to, unsigned x) { if (x > *to) *to = x; }
static void atomicAdd(unsigned long long* to, unsigned long long x) { *to += x; }
static thread_local struct { unsigned x; } blockIdx, blockDim, threadIdx;
static unsigned __float_as_uint(float x) { unsigned y; __builtin_memcpy(&y, &x, 4); return y; }
static float __uint_as_float(unsigned x) { float y; __builtin_memcpy(&y, &x, 4); return y; }
"""
_LAUNCHER = """
extern "C" void launch(unsigned blocks, unsigned threads, bool flushes, long long* arguments) {
#ifdef __SSE__
    unsigned mode = __builtin_ia32_stmxcsr();
    if (flushes) __builtin_ia32_ldmxcsr(mode | 0x8040);  // As -ftz=true does.
#endif
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) CALL;
#ifdef __SSE__
    __builtin_ia32_ldmxcsr(mode);
#endif
}
"""
_DTYPES = {
    "bool": "?",
    "signed char": "i1",
    "unsigned char": "u1",
    "short": "i2",
    "unsigned short": "u2",
    "int": "i4",
    "unsigned": "u4",
    "long long": "i8",
    "unsigned long long": "u8",
    "Half": "f2",
    "float": "f4",
    "double": "f8",
}


@cache
def _build(code, name):
    """The launcher, and for each parameter its dtype and whether it is a pointer, and const."""
    names = dict(re.findall(r"#define (\w+) (.+)", code))
    listed = re.search(rf'extern "C" __global__ void {name}\((.*?)\)', code, re.S)[1]
    types = [re.sub(r"__restrict__|\w+$", "", p.strip()).strip() for p in listed.split(",")]
    call = ", ".join(f"({kind}) arguments[{i}]" for i, kind in enumerate(types))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        subprocess.run(
            [
                COMPILER,
                "-std=c++17",
                "-O1",
                "-fno-strict-aliasing",
                "-shared",
                "-fPIC",
                "-o",
                library,
                "-x",
                "c++",
                "-",
            ],
            input=_SHIM + code + _LAUNCHER.replace("CALL", f"{name}({call})"),
            text=True,
            check=True,
        )
        launch = ctypes.CDLL(str(library)).launch
    plain = [kind.removeprefix("const ").removesuffix("*") for kind in types]
    dtypes = [np.dtype(_DTYPES[names.get(kind, kind)]) for kind in plain]
    return launch, [(d, "*" in t, "const" in t) for d, t in zip(dtypes, types, strict=True)]


class RawKernel:
    def __init__(self, code, name, options):
        assert options == ("--std=c++17",)
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        machine.now.require("nvrtc")
        (blocks,), (threads,), (launch, parameters) = grid, block, _build(self.code, self.name)
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        words, arrays = [], []
        # CuPy checks none of this, and would pass the wrong bits.
        for argument, (dtype, is_pointer, is_const) in zip(args, parameters, strict=True):
            if isinstance(argument, ndarray):
                assert is_pointer
                assert argument.dtype == dtype
                arrays.append(argument._touch(writes=not is_const))
                words.append(arrays[-1].ctypes.data)
            else:
                assert argument.dtype == (np.uint64 if is_pointer else dtype)
                assert not (is_pointer and argument)
                words.append(int(argument))
        machine.now.launch(*arrays)
        if not machine.now.dry:
            flushes = any(dtype == np.float32 for dtype, _, _ in parameters)
            launch(blocks, threads, flushes, (ctypes.c_longlong * len(words))(*words))
