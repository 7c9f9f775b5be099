"""Pictures of a fitted model. Each function takes an optional matplotlib Axes and returns it."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "longaxis.plot needs matplotlib. Install the plot extra: pip install 'longaxis[plot]'."
    ) from error

from longaxis.plot.figures import axes, biplot, circle, scores, scree

__all__ = ["axes", "biplot", "circle", "scores", "scree"]
