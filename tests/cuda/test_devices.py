"""Choosing a card, moving models, and what goes wrong."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA, DeviceError, load
from longaxis.backends.cuda import CudaBackend
from tests.cuda import double
from tests.cuda.double import cupy
from tests.support.oracle import check_fit
from tests.support.problems import falling

X = falling(300, 8) + 2


def on_card(index):
    with cupy.cuda.Device(index):
        return cupy.asarray(X)


@pytest.mark.parametrize("device", [None, "cuda", "auto"])
def test_work_runs_on_the_arrays_own_card(machine, device):
    pca = PCA(3, device=device)
    scores = pca.fit_transform(on_card(1))
    assert scores.device.id == pca.components_.device.id == 1
    assert pca.report_.device == "cuda:1"
    assert machine.cards[0].peak == cupy.cuda.Device().id == 0
    check_fit(pca.to("cpu"), X)


@pytest.mark.parametrize("device", ["cpu", "cuda:0", cupy.cuda.Device(0)], ids=["cpu", "0", "own"])
def test_results_return_to_the_arrays_card(machine, device):
    pca = PCA(3, device=device)
    scores = pca.fit_transform(on_card(1))
    assert scores.device.id == 1
    assert pca.report_.device == ("cpu" if device == "cpu" else "cuda:0")
    with scores.device:
        assert_allclose(scores.get(), PCA(3).fit_transform(X), atol=1e-10)


def test_plain_cuda_is_the_current_card(machine):
    with cupy.cuda.Device(1):
        assert PCA(device="cuda").fit(X).report_.device == "cuda:1"
    assert machine.cards[0].peak == 0


def test_to_moves_a_copy(machine):
    pca = PCA(3).fit(X)
    moved = pca.to("cuda:1")
    assert moved.components_.device.id == 1
    assert_allclose(moved.transform(X), pca.transform(X), atol=1e-12)
    assert machine.staged
    assert machine.cards[0].peak == 0
    assert type(pca.components_) is type(moved.to("cpu").components_) is np.ndarray


def test_models_from_a_card_load_without_cupy(machine, tmp_path):
    scale = cupy.asarray(np.arange(1.0, 9))
    pca = PCA(3, scale=scale, device=cupy.cuda.Device(0)).fit(on_card(0))
    assert type(pca.components_) is cupy.ndarray
    pca.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").device == "cuda:0"
    script = """if True:
        import pickle, sys
        sys.modules["cupy"] = sys.modules["cupyx"] = None
        import longaxis, numpy
        pca, X, scores = pickle.load(sys.stdin.buffer)
        for model in (pca, longaxis.load(sys.argv[1])):
            assert type(model.components_) is numpy.ndarray
            numpy.testing.assert_allclose(model.to("cpu").transform(X), scores, atol=1e-12)
        pca.transform(X)
    """
    child = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model.npz"],
        input=pickle.dumps((pca, X, pca.transform(X))),
        capture_output=True,
        check=False,
    )
    last_line = child.stderr.decode().splitlines()[-1]
    assert "DeviceError: A CUDA device needs CuPy" in last_line
    assert "to('cpu')" in last_line


@pytest.mark.parametrize(
    ("lack", "message"),
    [
        ("cupy", "cuda12 or cuda13"),
        ("driver", "nvidia-smi"),
        *((name, f"load {name}.*cuda12 or cuda13") for name in ("cublas", "cusolver", "nvrtc")),
    ],
)
def test_without_a_card_cuda_is_an_error_and_auto_is_not(machine, monkeypatch, lack, message):
    monkeypatch.setattr("longaxis.runners.devices._PAYS_FLOPS", 0)
    monkeypatch.setattr("longaxis.runners.devices._PAYS_FLOPS_PER_ENTRY", 0)
    machine.has_driver, machine.missing = lack != "driver", lack
    with monkeypatch.context() as patch:
        if lack == "cupy":
            patch.setitem(sys.modules, "cupy", None)
        with pytest.raises(DeviceError, match=message):
            PCA(device="cuda").fit(X)
        assert PCA(device="auto").fit(X).report_.device == "cpu"


def test_auto_takes_a_card_only_when_the_transfer_pays(machine, monkeypatch):
    broad = falling(300, 260)
    assert PCA(2, device="auto").fit(broad).report_.device == "cpu"
    monkeypatch.setattr("longaxis.runners.devices._PAYS_FLOPS", 0)
    assert PCA(2, device="auto").fit(X).report_.device == "cpu"
    assert PCA(2, device="auto").fit(broad).report_.device == "cuda:0"


def test_no_such_card(machine):
    with pytest.raises(DeviceError, match=r"no cuda:2: CuPy sees 2 card"):
        PCA(device="cuda:2").fit(X)
    for device in ("cuda:2", cupy.cuda.Device(2)):
        with pytest.raises(DeviceError, match="no cuda:2"):
            PCA().fit(X).to(device)


def test_device_without_float64():
    xp = pytest.importorskip("array_api_strict")
    data = xp.asarray(X.astype(np.float32), device=xp.Device("no_float64"))
    with pytest.raises(DeviceError, match=r"no float64.*device='cpu'"):
        PCA().fit(data)
    assert PCA(device="cpu").fit_transform(data).device == data.device


def test_out_of_memory_midway_names_the_remedy(machine, monkeypatch):
    # As if another program took the memory after it was counted.
    monkeypatch.setattr(cupy.cuda.Device, "mem_info", (2**30, 2**30))
    machine.cards[0].size = int(1.5 * X.nbytes)
    with pytest.raises(MemoryError, match=r"cuda:0 ran out of memory.*lower memory_limit"):
        PCA(device="cuda").fit(X)


def test_work_that_cannot_fit_is_refused(machine):
    machine.cards[0].size = 2000
    with pytest.raises(MemoryError, match=r"cuda:0 has 2 kB"):
        PCA(device="cuda").fit(X)


@pytest.mark.parametrize("fault", ["status", "nan"])
@pytest.mark.parametrize(
    ("routine", "solver"), [("eigh", "auto"), ("eigh", "randomized"), ("svd", "full")]
)
def test_a_failed_factorisation_is_no_answer(machine, monkeypatch, routine, solver, fault):
    monkeypatch.setattr(CudaBackend, "host_width", 0)
    machine.faults[routine] = fault
    pca = PCA(3, svd_solver=solver)
    with pytest.raises(DeviceError, match=r"factorisation on cuda:0.*device='cpu'"):
        pca.fit(on_card(0))
    assert not hasattr(pca, "components_")


@pytest.mark.parametrize("routine", ["qr", "inv"])
def test_nan_from_an_unchecked_routine_is_no_answer(machine, monkeypatch, routine):
    monkeypatch.setattr(CudaBackend, "host_width", 0)
    machine.faults[routine] = "nan"
    with pytest.raises((DeviceError, ValueError), match=r"not finite|overflows"):
        PCA(3, svd_solver="full" if routine == "qr" else "randomized").fit(on_card(0))


@pytest.mark.parametrize("fault", ["status", "nan"])
@pytest.mark.parametrize("solver", ["refined", "randomized"])
def test_a_failed_cholesky_gives_way_to_another_factorisation(machine, monkeypatch, solver, fault):
    monkeypatch.setattr(CudaBackend, "host_width", 0)
    machine.faults["cholesky"] = fault
    check_fit(PCA(3, svd_solver=solver).fit(on_card(0)), X)


def test_gaps_are_reported(route):
    broken = X.copy()
    broken[299, 5] = np.nan
    pca = PCA(3, device=route.device).fit(route.put(X))
    for method in (pca.transform, pca.fit):
        with pytest.raises(ValueError, match=r"NaN in 1 entry.*column 5"):
            method(route.put(broken))


@pytest.mark.skipif(double.raw.COMPILER is None, reason="needs a C++ compiler")
def test_the_double_leaves_nothing_behind():
    def cupy_modules():
        return {name: module for name, module in sys.modules.copy().items() if "cupy" in name}

    before = cupy_modules()
    with double.installed():
        assert sys.modules["cupy"] is cupy
        PCA(device="cuda").fit(X)
    assert cupy_modules() == before


def test_the_double_keeps_host_and_cards_apart(machine):
    data = on_card(0)
    for mixing in (lambda: np.asarray(data), lambda: data + X, lambda: X.T @ data):
        with pytest.raises(TypeError):
            mixing()
    with pytest.raises(ValueError, match="card 1 was used on card 0"):
        data + on_card(1)
