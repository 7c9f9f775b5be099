"""Compare each fit of the grid with the contract, with its own report, and with the baseline.

python -m ci.regression                  check every backend that this machine has
python -m ci.regression --places cupy    check these backends
python -m ci.regression --renew          write the baseline anew, from NumPy
"""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ci.grid import cases
from longaxis import AccuracyWarning
from tests.support.oracle import errors_of, host, report_ratios, truth_of
from tests.support.places import PLACES, opened

BASELINE = Path(__file__).with_name("baseline.json")
PLATFORM_NOISE = 10
"""Another BLAS, or another order of sums, moves a rounding error by up to this factor."""
ROUNDING = 10
"""Errors within this many ε of σ₁ are all the same."""
PRICE = {"covariance_eigh": 0, "covariance_svd": 0, "randomized": 0, "refined": 1, "full": 2}


class Outcome(NamedTuple):
    solver: str
    passes: int
    warned: bool
    error: float
    """The largest true error of a value or an axis, in ε · σ₁."""
    excess: float
    """The true error over what the contract allows."""
    over_report: float
    """The true error over the report's estimate."""
    signs_hold: bool


def measure(case, place):
    X, weights, options = case.problem()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AccuracyWarning)
        pca = case.fit(place)
        axes, report = host(pca.components_), pca.report_
    truth = truth_of(X, weights, pca.center, options.get("scale", False))
    errors = errors_of(host(pca.singular_values_), axes, truth, pca.tol)
    error = (
        np.maximum(errors.value, errors.spill).max() / np.finfo(axes.dtype).eps / truth.values[0]
    )
    return Outcome(
        report.solver,
        report.passes,
        any(warning.category is AccuracyWarning for warning in caught),
        float(f"{error:.2g}"),
        errors.excess,
        max(report_ratios(report, errors, truth)),
        bool(np.all(axes.max(axis=1) >= -axes.min(axis=1) * (1 - 2 * errors.tol))),
    )


def faults(outcome, baseline):
    """What is wrong with an outcome, as (check, found, expected)."""
    if baseline is None:
        yield "baseline", "missing", "python -m ci.regression --renew"
        return
    solver, passes, warned, error = baseline
    if outcome.warned and not warned:
        yield "warning", "AccuracyWarning", "none"
    if not outcome.warned and not outcome.excess <= 1:
        yield "contract", f"{outcome.excess:.3g} x allowed", "at most 1"
    if not outcome.over_report <= 1:
        yield "report", f"{outcome.over_report:.3g} x estimate", "at most 1"
    # Past the contract, the error of a forced solver is amplified noise.
    if not warned and outcome.error > PLATFORM_NOISE * error + ROUNDING:
        yield "accuracy", f"{outcome.error:g} eps", f"about {error:g} eps"
    # Rounding can move an iteration's last test for convergence by a step or two.
    if PRICE[outcome.solver] > PRICE[solver] or outcome.passes > passes + passes // 6:
        yield "route", f"{outcome.solver}, {outcome.passes} passes", f"{solver}, {passes} passes"
    if not outcome.signs_hold:
        yield "signs", "largest entry negative", "positive"


def check(place, every=1):
    """The number of cases run, and a row for each fault."""
    baseline, count, rows = json.loads(BASELINE.read_text()), 0, []
    for case in list(cases())[::every]:
        if not case.runs_on(place):
            continue
        try:
            found = list(faults(measure(case, place), baseline.get(case.name)))
        except ModuleNotFoundError as error:
            print(f"skipped {case.name}: no {error.name}")
            continue
        except Exception as error:
            found = [("error", repr(error)[:100], "none")]
        count += 1
        rows += [(place.name, case.name, *fault) for fault in found]
    return count, rows


def table(rows):
    rows = [("backend", "case", "check", "found", "expected"), *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def renew():
    with opened("numpy") as place:
        outcomes = {case.name: measure(case, place)[:4] for case in cases()}
    lines = (f"  {json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
    BASELINE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--renew", action="store_true")
    parser.add_argument("--places")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth case")
    arguments = parser.parse_args()
    if arguments.renew:
        renew()
    total, rows = 0, []
    for name in arguments.places.split(",") if arguments.places else PLACES:
        with opened(name) as place:
            if place is None and arguments.places:
                sys.exit(f"{name} is not available on this machine")
            count, found = check(place, arguments.every) if place else (0, [])
        total, rows = total + count, rows + found
    if rows:
        print(table(rows))
    failed = len({row[:2] for row in rows})
    print(f"{total - failed} passed, {failed} failed")
    sys.exit(bool(rows))


if __name__ == "__main__":
    main()
