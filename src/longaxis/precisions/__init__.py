"""The precisions in which a pass can multiply, one a file."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from longaxis.precisions import exact_bytes, floats, integers, long_sums
from longaxis.precisions.precision import Precision, Use

_OFFERS = (floats.float64, floats.float32, exact_bytes.offer, integers.offer, long_sums.offer)


def offered(use: Use, is_enough: Callable[[Precision], bool]) -> tuple[Precision, ...]:
    """From the cheapest to the finest, without any that another beats on both counts."""
    found = [precision for offer in _OFFERS if (precision := offer(use)) and is_enough(precision)]
    useful: list[Precision] = []
    for precision in sorted(found, key=attrgetter("price", "rounding")):
        if not useful or precision.rounding < useful[-1].rounding:
            useful.append(precision)
    return tuple(useful)
