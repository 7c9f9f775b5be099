"""Build the kernels that changed: the library in src/, and the one with bounds checks for tests."""

from cpu_kernels.toolchain.library import build_both

build_both()
