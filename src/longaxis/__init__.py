"""PCA as fast as the covariance method and as right as the SVD, on CPU and GPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from longaxis import old_pickles
from longaxis.errors import AccuracyWarning, DeviceError

__version__ = "0.5.0"
__all__ = [
    "PCA",
    "AccuracyWarning",
    "Affine",
    "ControlLimits",
    "DeviceError",
    "Intervals",
    "Report",
    "Rotation",
    "SVDResult",
    "StackResult",
    "Summary",
    "fit_stack",
    "load",
    "lstsq",
    "svd",
]

# Loaded on first use: scikit-learn is most of the import time, and matplotlib is an extra.
_HOMES = {
    "PCA": "api.pca",
    "load": "api.pca",
    "Affine": "api.exporting",
    "Intervals": "api.intervals",
    "Rotation": "api.rotation",
    "svd": "api.linalg",
    "lstsq": "api.linalg",
    "SVDResult": "api.linalg",
    "fit_stack": "api.stacks",
    "StackResult": "api.stacks",
    "ControlLimits": "model.limits",
    "Report": "model.report",
    "Summary": "model.summary",
}

if TYPE_CHECKING:
    from longaxis import plot as plot
    from longaxis.api.exporting import Affine
    from longaxis.api.intervals import Intervals
    from longaxis.api.linalg import SVDResult, lstsq, svd
    from longaxis.api.pca import PCA, load
    from longaxis.api.rotation import Rotation
    from longaxis.api.stacks import StackResult, fit_stack
    from longaxis.model.limits import ControlLimits
    from longaxis.model.report import Report
    from longaxis.model.summary import Summary
else:
    # Hidden from type checkers, which would otherwise accept any name.
    def __getattr__(name: str) -> object:
        if name == "plot":
            return import_module("longaxis.plot")
        if name not in _HOMES:
            raise AttributeError(f"module 'longaxis' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"longaxis.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "plot"]


old_pickles.register()
