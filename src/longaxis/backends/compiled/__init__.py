"""The calling side of the CPU's compiled kernels. NumPy arrays go in and come out.

The kernels themselves are written in the repository's `cpu_kernels/`, and are built into a shared
library with the wheel. Each runs on the calling thread alone, without the GIL or BLAS.
"""
