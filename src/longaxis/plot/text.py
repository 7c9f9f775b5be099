"""Showing users' text as it is."""

from __future__ import annotations

from typing import Any

from matplotlib.text import Text

from longaxis.model.summary import printable

_LONGEST = 40
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that stop matplotlib from reading dollar signs as a formula."""


def write(target: Text, value: object) -> Text:
    target.set(text=shortened(value), **PLAIN)
    return target


def shortened(value: object) -> str:
    """The text with its middle cut out if it is long, so that it cannot squeeze the plot."""
    text = printable(str(value))
    return f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}" if len(text) > _LONGEST else text
