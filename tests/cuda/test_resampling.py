"""Bootstrap intervals of data on a card are those of the CPU."""

import pytest

from longaxis.fit.bootstrap import refits
from tests.test_intervals import assert_same, intervals, table


@pytest.mark.parametrize("by_engine", [False, True])
def test_intervals(route, by_engine, monkeypatch):
    X = table(600)
    expected = intervals(X, scale=True)
    if by_engine:
        monkeypatch.setattr(refits, "_WORST_CONDITION", 0)
    assert_same(intervals(route.put(X), scale=True, device=route.device), expected)
