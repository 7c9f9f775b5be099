"""Labels and masks are honoured or refused, and never dropped."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit

xr = pytest.importorskip("xarray")

LAND = [0, 4, 5]


@pytest.fixture(
    params=[[10.5, 20.5, 30.5, 40.5], [3, 2, 1, 0], [0, 1, 2, 3], list("abcd")], ids=str
)
def stations(request):
    X = problems.falling(50, 4) * [1, 10, 100, 1000]
    coordinates = {"time": np.arange(50) * 6, "station": request.param}
    return xr.DataArray(X, coordinates, ("time", "station"))


@pytest.mark.parametrize("method", ["transform", "score", "hotelling_t2", "partial_fit"])
def test_reordered_coordinates_are_refused(stations, method):
    pca = PCA(2).fit(stations)
    check_fit(pca, stations.data)
    with pytest.raises(ValueError, match="same order"):
        getattr(pca, method)(stations[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        pca.merge(PCA(2).fit(stations[:, ::-1]))
    assert_allclose(pca.transform(stations), pca.transform(stations.data))


def test_labelled_divisors_find_their_coordinates(stations):
    deviations = stations.std("time")
    assert_allclose(PCA(2, scale=deviations[::-1]).fit(stations).scale_, deviations)
    assert_allclose(PCA(2, scale=deviations[::-1]).partial_fit(stations).scale_, deviations)


def sea_grid(rows, columns):
    X = np.ma.array(problems.falling(rows, columns) + 15)
    X[:, LAND] = 1e20
    X[:, LAND] = np.ma.masked
    return X, np.delete(np.arange(columns), LAND)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("count", [2, None])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("shape", [(80, 9), (12, 40)], ids=["tall", "wide"])
def test_land_counts_for_nothing(shape, streamed, count, scale):
    X, sea = sea_grid(*shape)
    only = X.data[:, sea]
    pca = PCA(count, scale=scale).fit(iter([X[:5], X[5:]]) if streamed else X)
    plain = PCA(count, scale=scale).fit(only)
    assert pca.n_components_ == plain.n_components_
    assert not pca.components_[:, LAND].any()

    back = pca.inverse_transform(pca.transform(X))
    assert np.array_equal(back.mask, X.mask)
    assert_allclose(back[:, sea], plain.inverse_transform(plain.transform(only)))
    assert pca.noise_variance_ == pytest.approx(plain.noise_variance_)
    assert_allclose(pca.get_covariance()[np.ix_(sea, sea)], plain.get_covariance(), atol=1e-12)
    assert not pca.get_covariance()[LAND].any()
    if count or shape[0] > shape[1]:
        assert pca.score(X) == pytest.approx(plain.score(only))
        assert_allclose(pca.get_precision()[np.ix_(sea, sea)], plain.get_precision(), atol=1e-9)
        assert_allclose(pca.control_limits(), plain.control_limits(), atol=1e-20)
        assert_allclose(pca.reconstruction_error(X), plain.reconstruction_error(only), atol=1e-20)


@pytest.fixture
def variable(tmp_path, request):
    with warnings.catch_warnings():
        # Its wheels warn that NumPy's arrays have grown, which does no harm.
        warnings.simplefilter("ignore", RuntimeWarning)
        netcdf = pytest.importorskip("netCDF4")

    def write(X, packed=False, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nc"
        file = netcdf.Dataset(path, "w")
        request.addfinalizer(file.close)
        for name, size in zip("tx", X.shape, strict=True):
            file.createDimension(name, size)
        stored = file.createVariable(
            "X", "i2" if packed else "f4", ("t", "x"), fill_value=-999, **options
        )
        if packed:
            stored.scale_factor, stored.add_offset = 0.001, 25.0
        stored[:] = np.ma.array(X.filled(15), mask=X.mask)
        return stored

    return write


@pytest.mark.parametrize("options", [{}, {"packed": True}, {"zlib": True}], ids=str)
@pytest.mark.parametrize("shape", [(3000, 9), (12, 3000)], ids=["tall", "wide"])
@pytest.mark.usefixtures("two_workers")
def test_netcdf_fill_values_are_masks(variable, shape, options):
    stored = variable(sea_grid(*shape)[0], **options)
    X = stored[:]
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: PCA(2, memory_limit="1MB").fit(stored), range(3)))
    for pca in fits:
        check_fit(pca, X.filled(0))
    assert pca.score(stored) == pytest.approx(PCA(2).fit(X).score(X), abs=0.01)
    assert pca.inverse_transform(pca.transform(stored)).mask[:, LAND].all()


@pytest.mark.parametrize("row", [0, 70])
def test_a_stray_netcdf_fill_value_is_refused(variable, row):
    X, _ = sea_grid(80, 9)
    X[row, 7] = np.ma.masked
    with pytest.raises(ValueError, match="Column 7 of X has masked entries"):
        PCA(2).fit(variable(X))


def test_netcdf_with_its_masking_turned_off_gives_what_it_reads(variable):
    stored = variable(sea_grid(80, 9)[0], packed=True)
    stored.set_auto_maskandscale(False)
    check_fit(PCA(2).fit(stored), stored[:])


@pytest.mark.parametrize("method", ["fit", "partial_fit", "fit_transform"])
def test_weights_in_another_order_than_the_rows_are_refused(method):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(problems.falling(30, 3), index=[f"row {i}" for i in range(30)])
    weights = pd.Series(np.arange(30.0), frame.index)
    for X, w in ((frame, weights), (xr.DataArray(frame), xr.DataArray(weights))):
        pca = PCA(2)
        getattr(pca, method)(X, sample_weight=w)
        check_fit(pca, frame.to_numpy(), weights.to_numpy())
        with pytest.raises(ValueError, match=r"sample_weight .* another order"):
            getattr(pca, method)(X, sample_weight=w[::-1])
    # Integer labels of pandas go by position, as they do for columns.
    PCA(2).fit(frame.reset_index(drop=True), sample_weight=weights.reset_index(drop=True)[::-1])


def test_a_series_of_divisors_finds_its_coordinates(stations):
    deviations = stations.std("time")
    assert_allclose(PCA(2, scale=deviations.to_series()[::-1]).fit(stations).scale_, deviations)
