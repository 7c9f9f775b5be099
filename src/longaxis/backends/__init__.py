"""Arithmetic on one device: the array API, NumPy with or without compiled kernels, CuPy."""
