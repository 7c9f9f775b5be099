"""Real matrices, read from packages and pretrained models. Each loader credits its source."""

from bench.real import biology, images, networks, tables, text, unseen
from bench.real.packages import UnavailableError

_MODULES = (biology, images, networks, tables, text, unseen)


def read(data):
    """What the loader named by `data.kind` returns."""
    loader = next(vars(module)[data.kind] for module in _MODULES if data.kind in vars(module))
    try:
        X = loader()
    except ModuleNotFoundError as error:
        raise UnavailableError(f"Install the bench extra: {error.name} is missing.") from error
    if X.shape != (data.rows, data.columns):
        raise UnavailableError(f"The installed version of this data has the shape {X.shape}.")
    return X
