"""Everything that fitting leaves: what was asked, what was found, and what later rows need."""

from __future__ import annotations

from typing import Literal, NamedTuple

from longaxis.dtypes import F32, DType, Host
from longaxis.matrix.digest import Digest
from longaxis.matrix.weights import Totals
from longaxis.model.record import Model
from longaxis.tables.layout import Layout


class Settings(NamedTuple):
    """The validated parameters that decide a result."""

    n_components: int | float | Literal["mle", "parallel", "cv"] | None = None
    solver: str = "auto"
    tol: float | None = None
    whiten: bool = False
    center: bool = True
    scale: bool | Host = False
    dtype: DType | None = None
    seed: int = 0
    imputes: bool = False
    column_weight: Host | None = None
    robust: bool = False


class Stream(NamedTuple):
    """The rows so far, as digests."""

    width: int
    center: bool
    output: DType = F32
    """The result type of the first batch. It cannot rise, since rows were digested for it."""
    stored_eps: Host | float = 0.0
    device: str = "cpu"
    totals: Totals = Totals()
    gram: Digest | None = None
    cleared: Host | None = None
    """While no column's noise exceeds this, `gram` is accurate enough without another check."""
    factors: tuple[Digest, ...] = ()
    skipped: int = 0
    """How many of the cheapest steps failed on a recent batch."""
    retry_in: int = 0
    """The batches to go before they are tried again."""
    waiting: tuple[Host, ...] = ()
    """Small batches, as rows of a weight and the values, until they fill a block. Never saved."""
    waiting_rows: int = 0


class Fitted(NamedTuple):
    layout: Layout
    settings: Settings
    model: Model | None
    """None for a stream that has not been decomposed."""
    stream: Stream | None
    """None if no more rows can be added."""
