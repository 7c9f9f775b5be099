"""Pictures of a fitted model. Each function takes an optional matplotlib Axes and returns it."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "longaxis.plot needs matplotlib. Install the plot extra: pip install 'longaxis[plot]'."
    ) from error

from longaxis.plot.figures import axes, biplot, circle, scores
from longaxis.plot.outlier_map import outliers
from longaxis.plot.profiles import contributions, loadings
from longaxis.plot.variances import scree

__all__ = ["axes", "biplot", "circle", "contributions", "loadings", "outliers", "scores", "scree"]
