"""What a solver is told of a problem, and what it must declare."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import ClassVar, NamedTuple, Protocol

from longaxis.accuracy import Goal
from longaxis.backends.arithmetic import Rates
from longaxis.dtypes import F64
from longaxis.matrix.matrix import Matrix
from longaxis.precisions.floats import FLOAT64
from longaxis.precisions.precision import Precision
from longaxis.solvers.solution import Solution
from longaxis.tables.table import Costs


class Problem(NamedTuple):
    """All that a plan depends on. Costs are in the flops of `Rates`."""

    length: int
    size: int
    goal: Goal
    costs: Costs
    rates: Rates
    gram_precisions: tuple[Precision, ...]
    """Those that could meet the contract, from the cheapest to the finest."""
    thin_precisions: tuple[Precision, ...]
    memory: int
    seed: int

    @property
    def n_components(self) -> int:
        """The number of components to plan for."""
        wanted = self.goal.wanted
        if isinstance(wanted, float):
            # The count for a share is not known yet. An iteration gives up if it needs far more.
            return max(1, int(self.size * wanted**2 / 8))
        return self.size if wanted == "mle" else max(1, min(wanted, self.size))

    def gram_cost(self, precision: Precision = FLOAT64) -> float:
        return self.costs.fetch + self._price(precision) * self.costs.gram

    def product_cost(self, vectors: int, precision: Precision = FLOAT64) -> float:
        costs = self.costs
        return costs.fetch + self._price(precision) * (costs.product + vectors * costs.vector)

    def _price(self, precision: Precision) -> float:
        return precision.price * (self.rates.float64 if precision.operand == F64 else 1.0)

    def eigen_cost(self, size: float, vectors: float | None = None) -> float:
        """The cost of all eigenvalues and of so many eigenvectors, or with None all of them."""
        rates, share = self.rates, 1.0 if vectors is None else min(1.0, 2 * vectors / size)
        # Below a thousand, the part that is not a matrix product is most of it.
        work = size**2 * (size + 1000)
        rate = rates.eigenvalues + share * (rates.eigh - rates.eigenvalues)
        return rate * work + rates.column * size

    def squares_bytes(self, matrices: int) -> float:
        return 8.0 * matrices * self.size**2


class Attempt(Protocol):
    """What the outcome of a step tells the next."""

    @property
    def accepted(self) -> bool: ...
    @property
    def precision(self) -> Precision: ...
    @property
    def gave_up(self) -> bool:
        """Whether it failed by converging too slowly, and not by rounding."""


class Stage(IntEnum):
    """A plan takes its steps stage by stage, and within a stage from the cheapest."""

    FIRST_TRY = 0
    REPAIR = 1
    LAST_RESORT = 2


class Step(ABC):
    """A solver, set up for one problem."""

    names: ClassVar[tuple[str, ...]] = ()
    """The values of `svd_solver` that force it. Reports give the first."""
    stage: ClassVar[Stage]
    is_direct: ClassVar[bool] = True
    """Whether its cost is known beforehand."""

    def __init__(self, problem: Problem, precision: Precision = FLOAT64) -> None:
        self.problem, self.precision = problem, precision

    @classmethod
    def offers(cls, problem: Problem) -> list[Step]:
        """The steps that "auto" may choose from."""
        return [cls(problem)]

    @classmethod
    def forced(cls, problem: Problem) -> list[Step]:
        """The whole plan, when the user names this solver."""
        return [cls(problem)]

    @abstractmethod
    def cost(self) -> float: ...

    @abstractmethod
    def memory(self) -> float:
        """The bytes that it holds at its peak, beside the blocks of a pass."""

    def risk(self) -> float:
        """The chance that it fails where a later step of its stage would not."""
        return 0.0

    def can_follow(self, previous: Attempt | None) -> bool:
        """Whether it could succeed where that attempt failed, or with None could go first."""
        return previous is None or previous.gave_up or self._is_fine_enough_after(previous)

    @abstractmethod
    def solve(self, matrix: Matrix, previous: Solution | None, rival: Step | None) -> Solution:
        """`rival` is the next direct step. An iteration gives up once that is the cheaper way."""

    def _is_fine_enough_after(self, previous: Attempt) -> bool:
        """Estimates follow the rounding, so a failure shows which other precisions would fail."""
        if self.precision.accumulator == F64 or not isinstance(previous, Solution):
            return self._is_finer_than(previous)
        gain = previous.precision.rounding / self.precision.rounding
        return 1 < previous.excess < gain

    def _is_finer_than(self, previous: Attempt) -> bool:
        return self.precision.rounding < previous.precision.rounding
