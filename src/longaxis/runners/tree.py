"""Merging the results of a pass in a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def tree_merge[T](parts: Iterable[T], merge: Callable[[T, T], T], fan_in: int) -> T:
    """Merge as a tree with `fan_in` branches, holding one partial result per level.

    Rounding then grows with the depth of the tree, and not with the number of parts.
    """
    levels: list[tuple[T, int]] = []
    for part in parts:
        carried, size = part, 1
        while levels and levels[-1][1] < size * fan_in:
            earlier, earlier_size = levels.pop()
            full_size = size * fan_in
            carried, size = merge(earlier, carried), earlier_size + size
            if size < full_size:
                break
        levels.append((carried, size))
    merged = levels.pop()[0]
    while levels:
        merged = merge(levels.pop()[0], merged)
    return merged
