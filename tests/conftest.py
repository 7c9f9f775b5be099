"""One `place` fixture runs a test on every backend."""

import os

# SciPy reads this when it is imported, and scikit-learn's array-API checks skip without it.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import pytest
from threadpoolctl import threadpool_limits

from longaxis.backends.compiled import library
from tests.support.places import CHOSEN, PLACES, on_cpu, opened


def pytest_sessionstart():
    # Imported after longaxis, since it puts src/ first on the path, ahead of an installed wheel.
    from cpu_kernels.toolchain import platforms, stamps

    platform = platforms.native()
    if platform and library.text("stamp") != stamps.library_stamp(platform, checked=False):
        pytest.exit("The kernels are missing or out of date. Run `python run.py kernels`.", 1)


@pytest.fixture(params=PLACES)
def place(request):
    with opened(request.param) as found:
        if found is None:
            (pytest.fail if CHOSEN else pytest.skip)(f"{request.param} is not available here")
        yield found


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """Idle BLAS threads spin, and slow the test processes beside them many times over."""
    import scipy.linalg  # noqa: F401  Its own BLAS must be loaded to be limited.

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def two_workers():
    with threadpool_limits(2, "blas"):
        yield


@pytest.fixture
def with_kernels():
    with on_cpu(kernels=True):
        yield


@pytest.fixture
def without_kernels():
    with on_cpu(kernels=False):
        yield
