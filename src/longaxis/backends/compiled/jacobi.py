"""The eigenpairs of a stack of narrow matrices. `cpu_kernels/jacobi.py` gives the method."""

from __future__ import annotations

import numpy as np

from longaxis.backends.compiled.buffers import lanes_of
from longaxis.backends.compiled.library import run
from longaxis.backends.compiled.source import readable
from longaxis.dtypes import Host

_LANES = lanes_of(np.float64)


def spectra(stack: Host, center: bool) -> tuple[Host, Host, Host, Host]:
    """The means, the diagonals, the falling eigenvalues, and the eigenvectors as rows."""
    count, rows, size = stack.shape
    padded = -(-count // _LANES) * _LANES
    out = np.empty((3 + size, size, padded))
    packed, work = np.empty(rows * size * _LANES), np.empty((2, size * size * _LANES))
    across = readable(stack).transpose(1, 2, 0)
    run("spectra", (), across, center, packed, work[0], work[1], out)
    mean, diagonal, values = (part[:, :count].T for part in out[:3])
    return mean, diagonal, values, out[3:, :, :count].transpose(2, 0, 1)
