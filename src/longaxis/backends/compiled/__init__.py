"""The CPU's hot loops, compiled by Numba. NumPy arrays go in and come out.

Each function runs on the calling thread alone, without the GIL, BLAS or shared state.
"""
