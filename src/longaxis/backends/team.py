"""The threads that a backend may use. A runner supplies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

_FEWEST_ROWS = 16


class Team:
    """This one is the calling thread alone."""

    def workers_for(self, flops: float, most: int) -> int:
        """How many threads should share work of so many flops."""
        return 1

    def spread[S, T](self, work: Callable[[S], T], shares: Sequence[S]) -> list[T]:
        """The result of `work` for each share."""
        return [work(share) for share in shares]

    def share_rows(self, work: Callable[[slice], Any], rows: int, flops: float) -> None:
        """Call `work` on spans that cover so many rows, which take so many flops in all."""
        count = self.workers_for(flops, rows // _FEWEST_ROWS)
        self.spread(work, [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)])


ALONE = Team()
