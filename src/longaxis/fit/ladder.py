"""Takes the steps of a plan in turn, until the result of one is accepted."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from longaxis.solvers.step import Attempt, Step


def climb[S: Step, A: Attempt](steps: Sequence[S], take: Callable[[S, A | None], A]) -> list[A]:
    """The attempts that were made. `take` gets a step and the attempt before it."""
    attempts: list[A] = []
    for step in steps:
        previous = attempts[-1] if attempts else None
        if step.can_follow(previous):
            attempts.append(take(step, previous))
            if attempts[-1].accepted:
                break
    return attempts
