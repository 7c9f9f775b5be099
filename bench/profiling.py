"""One case of the `real` suite, outside the harness."""

from bench import inputs
from bench.real import chosen

CASES = {case.data.kind: case for case in chosen.cases()}


def real_case(name):
    """`X, parameters, call`. The benchmark times `getattr(PCA(**parameters), call)(X)`."""
    if name not in CASES:
        raise ValueError(f"There is no case {name!r}. Choose from {', '.join(CASES)}.")
    case = CASES[name]
    return inputs.load(case.data), {"n_components": case.components, **case.options}, case.call
