"""The regression grid of ci/, and that its comparison can fail."""

import pytest

from ci import regression
from ci.regression import Outcome


def test_grid(place):
    count, rows = regression.check(place)
    assert count > 250
    assert not rows, "\n" + regression.table(rows)


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({"error": 100.0}, "accuracy"),
        ({"excess": 1.5}, "contract"),
        ({"excess": float("nan")}, "contract"),
        ({"over_report": 1.1}, "report"),
        ({"solver": "full"}, "route"),
        ({"passes": 3}, "route"),
        ({"warned": True}, "warning"),
        ({"signs_hold": False}, "signs"),
    ],
)
def test_each_comparison_can_fail(change, check):
    good, baseline = Outcome("refined", 2, False, 3.0, 0.1, 0.1, True), ["refined", 2, False, 2.0]
    assert not list(regression.faults(good, baseline))
    assert [fault[0] for fault in regression.faults(good._replace(**change), baseline)] == [check]
