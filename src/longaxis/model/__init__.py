"""The fitted record, and what follows from it."""

from longaxis.old_pickles import Model  # Pickles of format 1 look for it here.

__all__ = ["Model"]
