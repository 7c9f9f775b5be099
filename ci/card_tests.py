"""A pytest plugin for ci/gpu, so that a run which is cut off has still shown the most."""

from collections import Counter

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The first case of every test, then the second of every test, and so on."""
    seen = Counter()

    def turn(item):
        test = item.nodeid.partition("[")[0]
        seen[test] += 1
        return seen[test]

    items.sort(key=turn)


def pytest_runtest_logreport(report):
    """pytest itself keeps every traceback until the end."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
