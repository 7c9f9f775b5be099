"""The warning and the error that are particular to longaxis."""

import os
import sys
import warnings


class AccuracyWarning(UserWarning):
    """The estimated error of a result is larger than the accuracy contract allows."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot run the work."""


def warn_inaccurate(message: str) -> None:
    """Warn from the first frame outside this package."""
    frame, level, package = sys._getframe(), 1, os.path.dirname(__file__)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AccuracyWarning, stacklevel=level)
