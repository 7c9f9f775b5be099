"""PCA as fast as the covariance method and as right as the SVD, on CPU and GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from longaxis.errors import AccuracyWarning, DeviceError

if TYPE_CHECKING:
    from longaxis.estimator import PCA, load
    from longaxis.linalg import lstsq, svd

__version__ = "0.1.0"
__all__ = ["PCA", "AccuracyWarning", "DeviceError", "load", "lstsq", "svd"]

# Loaded on first use: scikit-learn is most of the import time, and matplotlib is an extra.
_HOMES = {"PCA": "estimator", "load": "estimator", "svd": "linalg", "lstsq": "linalg"}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("longaxis.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'longaxis' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"longaxis.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "plot"]
