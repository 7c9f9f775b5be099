"""From the kernels in Python to a shared library, with no C compiler."""
