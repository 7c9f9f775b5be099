"""Showing users' text as it is."""

from __future__ import annotations

from matplotlib.text import Text

from longaxis.model.summary import printable

_LONGEST = 40


def write(target: Text, value: object) -> Text:
    """Dollar signs start no formula, and one long name does not squeeze the plot."""
    text = printable(str(value))
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]}…{text[1 - _LONGEST // 2 :]}"
    target.set(text=text, parse_math=False, usetex=False)
    return target
