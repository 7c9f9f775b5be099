"""Plans: which routes to try, in which order. Pure functions of shapes and costs.

A plan cannot know the conditioning. It lists routes from the cheapest to the surest, and the
engine stops at the first whose own estimate meets the contract.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from longaxis.accuracy import GRAM_ROUNDING, Goal
from longaxis.backends.base import Rates
from longaxis.dtypes import EPS, F32, F64, DType
from longaxis.solvers import krylov, subspace
from longaxis.solvers.result import Step

ITERATIVE = ("randomized", "subspace")
_SQUARE_MATRICES = {"covariance_eigh": 5, "covariance_svd": 8, "refined": 10, "full": 10}
"""The size x size float64 matrices that each direct method holds at its peak."""
_ALWAYS_DIRECT = 128
_RISK = 1.25
_SLOW = 2.0
"""Once an iteration has given up, the next one is expected to take this much longer too."""


class Problem(NamedTuple):
    """A source, as far as costs depend on it."""

    length: int
    size: int
    entries: float
    sparse: bool
    sparse_gram_flops: float | None
    exact_gram: bool
    """Whether the Gram matrix is exact, at float32's price."""
    trusts_float32: bool
    rates: Rates
    memory: int


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    too_large: tuple[tuple[Step, float], ...]
    """The steps that were left out for want of memory, with the bytes that they need."""


@lru_cache(maxsize=64)
def plan(solver: str, problem: Problem, goal: Goal, seed: int) -> Plan:
    """The steps for `solver`. Any but "auto" keeps to its own method, whatever that costs."""
    costs = _Costs(problem, goal)
    ladder = [F32, F64] if _can_pass(F32, goal) and problem.trusts_float32 else [F64]
    if solver == "auto":
        steps = costs.cheapest_first(ladder)
    elif solver == "randomized":
        steps = costs.iterative(ladder, rival=math.inf)
    elif solver == "refined":
        steps = [costs.covariance(F64), Step("refined"), Step("refined"), Step("full")]
    elif solver == "covariance_eigh":
        steps = [costs.covariance(goal.dtype)]
    else:
        steps = [Step(solver, goal.dtype)]
    needs = [(step._replace(seed=seed), costs.memory(step)) for step in steps]
    return Plan(
        tuple(step for step, need in needs if need <= problem.memory),
        tuple((step, need) for step, need in needs if need > problem.memory),
    )


def _can_pass(dtype: DType, goal: Goal) -> bool:
    """Whether a Gram matrix in this precision could meet the contract even for σ₁."""
    return goal.dtype.itemsize <= dtype.itemsize and (
        GRAM_ROUNDING * EPS[dtype] < goal.tol + goal.floor
    )


class _Costs:
    """The routes for one problem, with their costs in flops of a large float64 product."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self.problem, self.goal, size = problem, goal, problem.size
        if isinstance(goal.wanted, float):
            # A guess: an iteration that needs far more runs out of patience.
            self.count = max(1, int(size * goal.wanted**2 / 8))
        else:
            self.count = size if goal.wanted == "mle" else max(1, goal.wanted)
        # Wide blocks take fewer passes, and narrow ones fewer vectors in all.
        self.width = 16 * round(min(max(self.count / 2, 16), max(32, self.count / 8)) / 16)

    def cheapest_first(self, ladder: list[DType]) -> list[Step]:
        direct = self.direct(ladder)
        if self.problem.sparse:
            # A sparse product costs nearly in proportion to its width.
            self.width = self.width // 8 * 3 if self.width > 16 else 8
        if self.problem.size <= _ALWAYS_DIRECT or 4 * self.count > self.problem.size:
            return direct
        first = direct[0]
        if self.memory(first) > self.problem.memory:
            return self.iterative(ladder, rival=math.inf) + direct
        rival = self.gram(first.dtype) + min(self.eigh(self.problem.size), self.krylov(None))
        if first.method == "full":
            rival = self.full()
        # An iteration's cost is a guess, and a wrong one is paid for twice.
        if _RISK * self.krylov(ladder[0]) < rival:
            return self.iterative(ladder, rival) + self.direct(ladder, _SLOW)
        return direct

    def direct(self, ladder: list[DType], slowness: float = 1.0) -> list[Step]:
        if not _can_pass(F64, self.goal):
            return [Step("full")]
        precisions = ladder if self.float32_pays() else [F64]
        steps = [self.covariance(dtype, slowness) for dtype in precisions]
        if steps[-1].width:
            sweeps = self.refinement() / self.sweep()
            if self.memory(Step("refined")) > self.problem.memory:
                sweeps = math.inf
            if sweeps >= subspace.FEWEST_SWEEPS:
                steps.append(Step("subspace", patience=sweeps))
        return [*steps, Step("refined"), Step("refined"), Step("full")]

    def float32_pays(self) -> bool:
        """Whether the saving when float32 passes outweighs the loss when it does not."""
        p = self.problem
        if p.size <= _ALWAYS_DIRECT and p.length > 4 * p.size:
            return True
        # Even noise is ill-conditioned when it is nearly square.
        reaches_the_edge = self.count > p.size / 2 and p.length < 3 * p.size
        failure = 1.0 if reaches_the_edge else 0.1 + 0.3 * self.count / p.size
        wasted = self.gram(F32) + min(self.eigh(p.size), self.krylov(None))
        return (1 - failure) * (self.gram(F64) - self.gram(F32)) >= failure * wasted

    def covariance(self, dtype: DType, slowness: float = 1.0) -> Step:
        size, step = self.problem.size, Step("covariance_eigh", dtype)
        if size <= _ALWAYS_DIRECT or slowness * self.krylov(None) >= self.eigh(size):
            return step
        patience = self.steps(None) * self.eigh(size) / self.krylov(None)
        return step._replace(
            width=self.width, patience=patience, first_check=int(self.steps(None)) - 1
        )

    def iterative(self, ladder: list[DType], rival: float) -> list[Step]:
        steps = []
        for dtype in [F64] if self.problem.sparse else ladder:
            patience = self.steps(dtype) * rival / self.krylov(dtype)
            steps.append(Step("randomized", dtype, self.width, patience))
        sweeps = (rival + self.refinement()) / self.sweep()
        return [*steps, Step("subspace", patience=max(sweeps, subspace.FEWEST_SWEEPS))]

    def memory(self, step: Step) -> float:
        size = self.problem.size
        if step.method == "subspace":
            return 8.0 * size * 12 * min(size, self.count + subspace.SPARE)
        basis = 8.0 * size * 3 * min(size, krylov.largest_basis(self.count, self.width))
        return (
            basis if step.method == "randomized" else 8.0 * size**2 * _SQUARE_MATRICES[step.method]
        )

    def gram(self, dtype: DType) -> float:
        p = self.problem
        if p.sparse_gram_flops is not None:
            return p.sparse_gram_flops
        price = 0.6 if p.exact_gram else dtype.itemsize / 8
        return price * p.length * p.size * (p.size + p.rates.read)

    def eigh(self, size: float) -> float:
        # Below a thousand, the part that is not a matrix product is most of it.
        return self.problem.rates.eigh * size**2 * (size + 1000)

    def full(self) -> float:
        p = self.problem
        return 8.0 * p.length * p.size**2 + 3 * self.eigh(p.size)

    def refinement(self) -> float:
        return 3 * self.gram(F64) + 4 * self.eigh(self.problem.size)

    def product(self, dtype: DType, width: int) -> float:
        p = self.problem
        if p.sparse:
            return p.entries * (4 * width * p.rates.sparse + 4 * p.rates.read)
        # Thin products run at little over half the speed of square ones.
        return dtype.itemsize / 8 * p.entries * (7 * width + p.rates.read / 2)

    def sweep(self) -> float:
        kept = self.count + subspace.SPARE
        factorisation = 8.0 * self.problem.length * (3 * kept) ** 2 + 3 * self.eigh(3 * kept)
        return 2.5 * self.product(F64, kept) + factorisation + self.problem.rates.call

    def steps(self, dtype: DType | None) -> float:
        """Chebyshev's rate, for values that fall as 1/i."""
        tol = (self.goal.tol + self.goal.floor) * (0.01 if dtype is None else 1.0)
        rate = math.acosh(1 + 2 * self.width / self.count)
        return 0.7 * math.log(1 / min(tol, 1e-3)) / rate + 1.5 * self.count / self.width + 3

    def krylov(self, dtype: DType | None) -> float:
        """Block Krylov on the data in `dtype`, or with None on a stored Gram matrix."""
        p, steps = self.problem, self.steps(dtype)
        basis = min(steps * self.width, p.size)
        if dtype is None:
            step = p.size**2 * (4 * self.width + p.rates.read / 2)
        else:
            step = self.product(dtype, self.width) * (1 + 1 / steps)
        step += 6 * p.size * basis * self.width + 2 * p.rates.call
        return steps * step + 2 * self.eigh(basis)
