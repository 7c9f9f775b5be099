"""Nothing that a model was given is lost or ignored."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from longaxis import PCA

X = np.random.default_rng(0).normal(size=(60_000, 6)) * np.arange(6, 0, -1)


def test_threads_that_add_and_read_rows_lose_none():
    pca = PCA(2).partial_fit(X[:300])

    def work(batch):
        pca.partial_fit(batch)
        # An attribute of an earlier state would pass for an edit, and then this would raise.
        return pca.components_.shape, pca.singular_values_.shape

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, np.split(X[300:], 199))) == {((2, 6), (2,))}
    assert pca.n_samples_ == len(X)
    assert_allclose(pca.components_, PCA(2).fit(X).components_, atol=1e-9)
    for again in (copy.copy(pca), copy.deepcopy(pca), pickle.loads(pickle.dumps(pca))):
        assert again.partial_fit(X[:5]).n_samples_ == len(X) + 5


@pytest.mark.parametrize("name", ["singular_values_", "explained_variance_ratio_"])
@pytest.mark.parametrize("index", [[2, 1, 0], [0, 0, 0], [1]])
def test_a_value_assigned_after_dropping_components_stays(name, index):
    pca = PCA(5).fit(X)
    pca.components_ = pca.components_[:3]
    setattr(pca, name, value := getattr(pca, name)[index])
    assert_array_equal(getattr(pca, name), value)


def test_a_dataarray_keeps_its_row_labels():
    data = pytest.importorskip("xarray").DataArray(X[:4], {"site": list("abcd")}, ("site", "x"))
    pca = PCA(2).set_output(transform="pandas")
    for scores in (pca.fit_transform(data), pca.transform(data), pca.rotate().transform(data)):
        assert (scores.index.name, list(scores.index)) == ("site", list("abcd"))
    assert list(pca.transform(data)) == ["pca0", "pca1"]


def test_a_type_is_no_device():
    torch = pytest.importorskip("torch")
    for wrong in (torch.float16, torch.ones(1), np.float32):
        with pytest.raises(ValueError, match="device must be"):
            PCA(2).fit(X).to(wrong)
        with pytest.raises(ValueError, match="device must be"):
            PCA(2, device=wrong).fit(X)


def test_autocast_does_not_lower_the_gradient():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X[:50], dtype=torch.float32, requires_grad=True)
    pca = PCA(2).fit(X.astype("float32"))
    with torch.autocast("cpu"):
        pca.transform(rows).sum().backward()
    assert_allclose(rows.grad[0], pca.components_.sum(axis=0), atol=1e-6)


def test_attributes_first_read_in_inference_mode_serve_autograd():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X[:50], requires_grad=True)
    pca = PCA(2).fit(rows)
    with torch.inference_mode():
        assert pca.components_.shape == (2, 6)
    (rows @ pca.components_.T).sum().backward()
    assert_allclose(rows.grad[0], pca.components_.sum(axis=0))
