"""The migration of a fit from format 3, which had no cross-validation and no robust fits."""

from __future__ import annotations

from typing import Any

LATER_PARAMETERS = {"robust": False}
"""The parameters that format 3 did not have, with the values that change nothing."""


def migrate(saved: dict[str, Any]) -> dict[str, object]:
    """The same fit with the keys of format 4."""
    saved = {**saved, "settings": {**saved["settings"], "robust": False}}
    if saved["model"] is None:
        return saved
    report = {**saved["model"]["report"], "cross_validation": None, "outliers": None}
    return {**saved, "model": {**saved["model"], "report": report}}
