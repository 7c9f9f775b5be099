"""The migration of a fit from format 2, which named no kernels and had no model for gaps."""

from __future__ import annotations

from typing import Any


def migrate(saved: dict[str, Any]) -> dict[str, object]:
    """The same fit with the keys of format 3."""
    if saved["model"] is None:
        return saved
    report = {**saved["model"]["report"], "kernels": None}
    return {**saved, "model": {**saved["model"], "report": report, "gap_model": None}}
