"""Where arithmetic runs: the array API by default, and what NumPy or CuPy does better."""
