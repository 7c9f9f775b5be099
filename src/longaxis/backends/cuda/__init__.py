"""The CuPy backend: cuBLAS for the products, and kernels of our own for all that leads up."""

from longaxis.backends.cuda.backend import CudaBackend
from longaxis.backends.cuda.loading import load_cupy

__all__ = ["CudaBackend", "load_cupy"]
