"""AnnData's files, read where they lie."""

import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA, fit_stack
from longaxis.tables import sparse_file_table
from tests.support.memory import peak_bytes
from tests.support.oracle import check_fit
from tests.test_advice import remedies
from tests.test_sliced import counts

anndata = pytest.importorskip("anndata")


@pytest.fixture(params=["csr", "csc", "dense"])
def backed(request, tmp_path):
    def write(X, layout=request.param, **options):
        stored = X.toarray() if layout == "dense" else X.asformat(layout)
        anndata.AnnData(stored).write_h5ad(tmp_path / "X.h5ad", **options)
        cells = anndata.read_h5ad(tmp_path / "X.h5ad", backed="r")
        request.addfinalizer(cells.file.close)
        return cells

    return write


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(3000, 200), (300, 3000)], ids=["tall", "wide"])
@pytest.mark.usefixtures("with_kernels")
def test_with_and_without_a_gene_mask(backed, shape, dtype, is_held, monkeypatch):
    monkeypatch.setattr(sparse_file_table, "_HELD_BYTES", 2**29 * is_held)
    X = counts(*shape).astype(dtype)
    cells = backed(X, compression="gzip")
    check_fit(PCA(5).fit(cells.X), X)
    cells.var["chosen"] = np.arange(shape[1]) % 3 == 1
    mask, pca = cells.var["chosen"].to_numpy(), PCA(5, column_weight=cells.var["chosen"])
    scores, expected = pca.fit_transform(cells.X), PCA(5).fit(X[:, mask])
    assert_allclose(scores, expected.transform(X[:, mask]), atol=2e-3)
    assert_allclose(pca.components_[:, mask], expected.components_, atol=1e-4)
    assert not pca.components_[:, ~mask].any()
    assert_allclose(pca.mean_, X.astype(float).mean(axis=0), rtol=1e-6)


@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize("masked", [False, True])
def test_the_limit_is_honoured_or_refused(backed, masked):
    X = counts(60_000, 200, 0.3)
    mask = np.arange(200) % 4 == 0 if masked else None
    pca, stored = PCA(3, column_weight=mask, memory_limit="8MB"), backed(X).X
    if getattr(stored, "format", None) == "csc":
        with pytest.raises(MemoryError, match=r"stored by columns.*store X as CSR"):
            pca.fit(stored)
        return
    expected = pca.fit_transform(X)
    assert peak_bytes(lambda: pca.fit_transform(stored)) < 8e6 + expected.nbytes
    assert_allclose(pca.transform(stored), expected, atol=1e-6)


def test_the_benchmark_beside_scanpy(capsys):
    pytest.importorskip("scanpy")
    with warnings.catch_warnings(action="ignore"):
        from bench.single_cell import compare

        compare("Counts", counts(300, 700).log1p())
    own = capsys.readouterr().out.splitlines()[1]
    assert "longaxis" in own
    assert float(own.split()[-1]) < 1e-4


def test_a_sparse_matrix_in_zarr(tmp_path):
    X, group = (
        counts(500, 40),
        pytest.importorskip("zarr").open_group(tmp_path / "X", zarr_format=2),
    )
    anndata.io.write_elem(group, "X", X)
    check_fit(PCA(3).fit(anndata.io.sparse_dataset(group["X"])), X)


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_an_anndata_is_refused_unread(backed, method, monkeypatch):
    X = counts(300, 20)
    cells, pca = backed(X), PCA(2).fit(X)
    monkeypatch.delattr(anndata.AnnData, "__getitem__")
    (matrix,) = remedies(getattr(pca, method), cells)
    if hasattr(matrix, "format"):
        check_fit(*remedies(fit_stack, matrix), X)
    check_fit(PCA(2).fit(matrix), X)


@pytest.mark.parametrize("options", [{}, {"n_components": "parallel"}])
def test_a_report_in_uns(options, tmp_path):
    cells = anndata.AnnData(np.repeat(counts(30, 4, 0.9).toarray(), 2, axis=1) * (np.arange(8) > 0))
    report = cells.uns["report"] = PCA(**options).fit(cells.X).report_.to_dict()
    cells.write_h5ad(tmp_path / "X.h5ad")
    saved = anndata.read_h5ad(tmp_path / "X.h5ad").uns["report"]
    assert json.loads(json.dumps(dict(saved), default=lambda value: value.tolist())) == report
