"""The progress bar of one call."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

QUIET_SECONDS = 2.0


class Progress:
    """Counts the rows of each pass, and shows a bar once the call has lasted a while.

    `show` is the user's `progress` argument: None shows the bar in a terminal or notebook only.
    """

    def __init__(self, show: bool | None) -> None:
        self._show = show
        self._due = 0.0 if show else time.monotonic() + QUIET_SECONDS
        self._bar: tqdm | None = None
        self._lock = threading.Lock()
        self._label = ""
        self._total: int | None = None
        self._done = self._passes = 0

    def start(self, label: str | None, total: int | None) -> None:
        self._passes += label is None
        label = label or f"pass {self._passes}"
        self._label, self._total, self._done = label, total, 0
        if self._bar is not None:
            self._bar.set_description(label, refresh=False)
            self._bar.reset(total)

    def advance(self, rows: int) -> None:
        if self._show is False:
            return
        with self._lock:
            self._done += rows
            if self._bar is not None:
                self._bar.update(rows)
            elif time.monotonic() >= self._due:
                self._bar = self._open()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _open(self) -> tqdm:
        # Imported late: most calls end before a bar is due.
        from tqdm.auto import tqdm

        return tqdm(
            desc=self._label,
            total=self._total,
            initial=self._done,
            unit=" rows",
            unit_scale=True,
            leave=False,
            disable=False if self._show else None,
        )
