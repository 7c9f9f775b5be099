"""The migration of a fit from format 2, whose report did not name the kernels that ran."""

from __future__ import annotations

from typing import Any


def migrate(saved: Any) -> Any:
    """The same fit with the keys of format 3."""
    if saved["model"] is None:
        return saved
    return {
        **saved,
        "model": {**saved["model"], "report": {**saved["model"]["report"], "kernels": None}},
    }
