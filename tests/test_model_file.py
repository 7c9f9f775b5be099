import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import longaxis
from longaxis import PCA
from tests.support import problems
from tests.support.oracle import check_fit, host

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("shape", [(300, 6), (6, 40)])
def test_round_trip(place, shape, tmp_path):
    X = place.put(problems.conditioned(*shape, 1e5).astype("float32"))
    options = {"whiten": True, "dtype": np.float32, "random_state": np.random.RandomState(0)}
    pca = PCA(5, scale=list(range(1, shape[1] + 1)), device=place.device, **options).fit(X)
    pca.save(tmp_path / "model.npz")
    loaded = longaxis.load(tmp_path / "model.npz")
    assert_array_equal(host(loaded.transform(X)), host(pca.transform(X)))
    assert repr(loaded.report_) == repr(pca.report_)
    assert loaded.control_limits() == pca.control_limits()
    assert (loaded.whiten, loaded.dtype, list(loaded.scale)) == (True, "float32", pca.scale)
    assert os.listdir(tmp_path) == ["model.npz"]


def test_a_stream_carries_on(tmp_path):
    X = problems.conditioned(1000, 5, 1e9)
    pca = PCA()
    for batch in np.split(X, [1, 400, 410]):
        pca.partial_fit(batch).save(tmp_path / "stream")
        pca = longaxis.load(str(tmp_path / "stream"))
    check_fit(pca, X)


def test_names_and_the_output_setting_are_kept(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(np.eye(3), columns=["größe", "a\0", '"'])
    PCA(2).set_output(transform="pandas").fit(frame).save(tmp_path / "m.npz")
    loaded = longaxis.load(tmp_path / "m.npz")
    assert list(loaded.feature_names_in_) == list(frame.columns)
    assert list(loaded.transform(frame).columns) == ["pca0", "pca1"]


def test_format_version_1():
    """The file holds USArrests, scaled, as a stream with each kind of part."""
    X = np.loadtxt(DATA / "usarrests.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    pca = longaxis.load(DATA / "model-v1.npz")
    assert list(pca.feature_names_in_) == ["Murder", "Assault", "UrbanPop", "Rape"]
    assert (pca.n_components, pca.scale, pca.n_samples_, pca.report_.passes) == (3, True, 50, 1)
    assert_allclose(pca.summary()["deviation"], [1.5748783, 0.9948694, 0.5971291], atol=5e-8)
    assert_allclose(pca.control_limits(), PCA(3, scale=True).fit(X).control_limits())
    with pytest.warns(UserWarning, match="feature names"):
        check_fit(pca.partial_fit(X[:20] * 2), np.vstack([X, X[:20] * 2]))


def test_damage_anywhere_is_named_or_harmless(tmp_path):
    path, pca = tmp_path / "model.npz", PCA(2).fit(problems.falling(20, 3))
    pca.save(path)
    whole = path.read_bytes()
    flipped = (
        whole[:i] + bytes([whole[i] ^ 0x21]) + whole[i + 1 :] for i in range(0, len(whole), 37)
    )
    refusals = []
    for damaged in (b"", b"text", whole[: len(whole) // 2], *flipped):
        path.write_bytes(damaged)
        try:
            assert_array_equal(longaxis.load(path).components_, pca.components_)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert all("model.npz is damaged" in refusal for refusal in refusals)


def test_other_and_newer_files(tmp_path):
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    np.savez(tmp_path / "pickled.npz", format_version=np.array(1, object))
    np.savez(tmp_path / "newer.npz", format_version=99)
    for name in ("other", "pickled"):
        with pytest.raises(ValueError, match=f"{name}.npz is damaged, or is not a longaxis model"):
            longaxis.load(tmp_path / f"{name}.npz")
    with pytest.raises(ValueError, match=r"newer.npz has format version 99.*Upgrade"):
        longaxis.load(tmp_path / "newer.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, pca = tmp_path / "model.npz", PCA(2).fit(np.eye(3))
    path.write_bytes(b"old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        pca.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["model.npz"], b"old")
