"""Memory limits are honoured or refused: the user's, the control group's and the process's."""

import sys

import numpy as np
import psutil
import pytest

from longaxis import PCA
from longaxis.runners import memory
from tests.support import problems
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit

LIMIT = 4_000_000


def working_bytes(X, count=None, **arguments):
    """The peak of a fit, less its axes."""
    pca = PCA(count, memory_limit=LIMIT)
    pca.fit(X, **arguments)  # Caches and threads take memory in a first call.
    peak = peak_bytes(lambda: pca.fit(X, **arguments))
    axes = pca._required_state.model.map
    return pca, peak - axes.axes.nbytes * (1 if axes.axes_low is None else 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wide_data_of_low_rank_with_all_components(dtype):
    X = problems.with_spectrum(60, 12_000, [3, 2, 1]).astype(dtype)
    pca, working = working_bytes(X)
    assert working <= LIMIT
    check_fit(pca, X)


def test_too_many_columns_are_refused():
    X = np.random.default_rng(0).random((8, 100_000))
    with pytest.raises(MemoryError, match=r"100,000 columns .* memory_limit is 4 MB"):
        working_bytes(X, 2)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_weights_are_read_in_blocks(dtype):
    rng = np.random.default_rng(0)
    X, weights = rng.random((2_000_000, 4), "float32"), rng.integers(0, 4, 2_000_000).astype(dtype)
    assert working_bytes(X, 2, sample_weight=weights)[1] <= LIMIT


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "123456789"}),
        ("0::/jobs/one", {"jobs/one/memory.max": "max", "jobs/memory.max": "123456789"}),
        ("5:cpu:/\n4:memory:/jobs/one", {"memory/jobs/one/memory.limit_in_bytes": "123456789"}),
        ("4:memory:/seen/from/outside", {"memory/memory.limit_in_bytes": "123456789\n"}),
    ],
)
def test_a_control_group_bounds_the_plan(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_fixed_memory", memory._fixed_memory.__wrapped__)
    with pytest.raises(MemoryError, match="cpu has 123 MB"):
        PCA().fit(np.broadcast_to(1.0, (6000, 5000)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_limit_on_the_address_space_bounds_the_plan():
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = psutil.Process().memory_info().vms
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 500_000_000, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"cpu has \d+ MB"):
            PCA().fit(np.broadcast_to(1.0, (20_000, 10_000)))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize("count", [2, None])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_widest_data_that_is_accepted_stays_within_the_limit(dtype, count):
    X = problems.with_spectrum(100, 44_000, [3, 2, 1]).astype(dtype)
    for width in range(44_000, 0, -1000):
        try:
            working = working_bytes(X[:, :width], count)[1]
        except MemoryError:
            continue
        break
    assert working <= LIMIT


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}])
def test_applying_large_axes_does_not_copy_them(options):
    X = problems.with_spectrum(60, 12_000, [3, 2, 1])
    pca, free = PCA(memory_limit=LIMIT, **options).fit(X), PCA(**options).fit(X)
    scores = pca.transform(X)
    assert np.allclose(scores[:, :3], free.transform(X)[:, :3])
    assert peak_bytes(lambda: pca.transform(X)) <= LIMIT
    assert peak_bytes(lambda: pca.reconstruction_error(X)) <= LIMIT
