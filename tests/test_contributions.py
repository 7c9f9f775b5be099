"""Each column's part in a distance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from longaxis import PCA
from longaxis.backends.libraries import to_host

RNG = np.random.default_rng(0)
UNITS = np.geomspace(1e-3, 1e4, 8)
X = (RNG.normal(size=(300, 2)) @ RNG.normal(size=(2, 8)) + RNG.normal(5, 0.05, (300, 8))) * UNITS
DISTANCES = ["reconstruction_error", "hotelling_t2"]


@pytest.mark.parametrize("of", DISTANCES)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-9), ("float32", 1e-3)])
def test_rows_add_up_to_the_distance(place, of, scale, dtype, error):
    data = place.put(X.astype(dtype))
    pca = PCA(2, scale=scale, device=place.device).fit(data)
    parts = pca.contributions(data, of)
    assert (type(parts), parts.dtype) == (type(data), data.dtype)
    assert to_host(parts).min() >= 0
    assert_allclose(to_host(parts).sum(axis=1), to_host(getattr(pca, of)(data)), rtol=error)


def test_the_faulty_sensor_is_blamed_whatever_its_units():
    pca = PCA(2, scale=True).fit(X)
    faulty = X[:8] + np.diag(X.std(axis=0))
    residuals = (faulty - pca.inverse_transform(pca.transform(faulty))) / pca.scale_
    assert_allclose(pca.contributions(faulty), residuals**2, atol=1e-12)
    assert pca.contributions(faulty).argmax(axis=1).tolist() == list(range(8))


def test_containers_keep_their_labels():
    da = pytest.importorskip("dask.array")
    pl = pytest.importorskip("polars")
    xr = pytest.importorskip("xarray")
    pca, names = PCA(2, scale=True).fit(X), list("abcdefgh")
    expected = pca.contributions(X)
    for data in (sparse.csr_array(X), da.from_array(X, (100, 8))):
        assert_allclose(pca.contributions(data), expected, atol=1e-12)
    frame = pd.DataFrame(X, np.arange(300) + 7, names)
    pca.fit(frame)
    pd.testing.assert_frame_equal(pca.contributions(frame), frame * 0 + expected)
    assert pca.contributions(pl.from_pandas(frame)).columns == names
    cube = xr.DataArray(X, {"time": np.arange(300), "sensor": names})
    xr.testing.assert_allclose(pca.fit(cube).contributions(cube), cube.copy(data=expected))
    with pytest.raises(ValueError, match="'hotelling_t2'"):
        pca.contributions(cube, "score")
