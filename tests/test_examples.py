"""Each example runs as a script, and shows what it says that it shows."""

import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parent.parent / "examples"
matplotlib.use("Agg")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        path = str(EXAMPLES / f"{name}.py")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        variables = runpy.run_path(path, run_name="__main__")
        assert [file.name for file in tmp_path.iterdir()] == list(arguments)
        return variables, capsys.readouterr().out

    yield run
    pyplot.close("all")


def test_every_example_has_a_test_and_needs_no_pandas():
    for path in EXAMPLES.glob("*.py"):
        assert f"test_{path.stem}" in globals()
        assert "pandas" not in path.read_text(encoding="utf-8")


def test_single_cell(run):
    pytest.importorskip("anndata")
    cells = run("single_cell")[0]["cells"]
    shares = cells.uns["pca"]["variance_ratio"]
    assert shares[3] > 10 * shares[4]
    assert cells.obsm["X_pca"].shape == (2000, 20)
    assert not cells.varm["PCs"][~cells.var["highly_variable"].to_numpy()].any()


def test_survey(run):
    variables, output = run("survey")
    assert sorted(variables["rotation"].names_) == sorted(variables["TRAITS"].values())
    assert "25 of 25 questions" in output
    assert "communality" in output


def test_monitoring(run):
    variables, output = run("monitoring")
    assert variables["alarms"].mean() < 0.2
    # In the two worst batches, sensors that read thousands in every other batch read 0.
    for batch in (108, 22):
        readings = variables["batches"][variables["blamed"][batch]]
        assert (readings.loc[batch] == 0).all()
        assert readings.drop(batch).min().min() > 4000
        assert f"Batch {batch}:" in output


def test_quickstart(run):
    variables, output = run("quickstart")
    assert "7 components hold 90% of 30" in output
    assert repr(variables["pca"].report_) in output
    assert "44.27%" in output


def test_three_methods(run):
    variables, output = run("three_methods")
    errors, warned = variables["errors"], variables["warned"]
    for (condition, method), error in errors.items():
        if method in ("full", "auto"):
            assert error < max(1e-8, 1e-14 * condition)
            assert not warned[condition, method]
        elif condition >= 1e6:
            assert error > max(1e-8, 100 * errors[condition, "auto"])
            assert warned[condition, method]
    assert errors[1e2, "covariance_eigh"] < 1e-10
    assert not warned[1e2, "covariance_eigh"]
    assert "from condition 1e+08 on" in output


def test_photograph(run):
    variables, output = run("photograph")
    psnr = variables["psnr"]
    assert 20 < psnr[4] < psnr[16] < psnr[64]
    assert f"{psnr[64]:.1f}" in output
    difference = variables["pictures"]["64 components"] - variables["photo"].astype(float)
    assert 10 * np.log10(255**2 / np.mean(difference**2)) == pytest.approx(psnr[64])


def test_sparse_text(run):
    variables, output = run("sparse_text")
    dense = variables["X"].toarray()
    truth = np.linalg.svd(dense - dense.mean(axis=0), compute_uv=False)[:8]
    np.testing.assert_allclose(variables["pca"].singular_values_, truth, rtol=1e-8)
    assert "PC8" in output
    assert "class" in output


def test_embeddings(run):
    variables, output = run("embeddings")
    recall = variables["recall"]
    assert recall[16] < recall[64] < recall[256]
    assert recall[256] > 0.6
    assert f"{recall[256]:.0%}" in output


def test_outliers(run):
    variables, output = run("outliers")
    assert 0.01 < variables["flagged"]["new benign"] < 0.15
    assert variables["flagged"]["malignant"] > 0.7
    assert f"{variables['flagged']['malignant']:.0%}" in output


def test_pipeline(run):
    variables, output = run("pipeline")
    assert variables["accuracy"] > 0.96
    assert "With 30 components" in output


@pytest.mark.parametrize("name", ["quickstart", "photograph", "survey", "monitoring"])
def test_a_picture_is_written_where_asked(run, tmp_path, name):
    run(name, "picture.png")
    assert pyplot.imread(tmp_path / "picture.png")[..., :3].std() > 0.05
