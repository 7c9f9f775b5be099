"""The warning and the error that are particular to longaxis."""

import os
import warnings


class AccuracyWarning(UserWarning):
    """The estimated error of a result is larger than the accuracy contract allows."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot run the work."""


def warn_inaccurate(message: str) -> None:
    """Warn from the first frame outside this package."""
    package = os.path.dirname(__file__) + os.sep
    warnings.warn(message, AccuracyWarning, skip_file_prefixes=(package,))
