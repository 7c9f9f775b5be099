"""The CPU's hot loops, in Python for Numba. `toolchain` builds them into one shared library.

Nothing here is installed. The code that calls the kernels is in `longaxis.backends.compiled`.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The kernels share their records with the package, which is not yet installed while it is built.
sys.path.insert(0, str(ROOT / "src"))
