import io
import json
import os
import tempfile
import tracemalloc
import zipfile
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


def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    path, link = tmp_path / "model.npz", tmp_path / "latest.npz"
    path.write_bytes(b"old")
    link.symlink_to(path)
    for mode in (0o600, 0o664, 0o440):
        path.chmod(mode)
        PCA(2).fit(np.eye(3)).save(link)
        assert (path.stat().st_mode & 0o777, link.is_symlink()) == (mode, True)
    assert longaxis.load(path).n_components_ == 2


def unpacked(path):
    with np.load(path) as saved:
        arrays = dict(saved)
    return json.loads(arrays.pop("header").tobytes()), arrays


def opens(header, arrays, path):
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    try:
        longaxis.load(path)
    except ValueError as error:
        assert "is damaged" in str(error)  # noqa: PT017
        return False
    return True


def records(value, place=""):
    """Every dict in a header, with the way to it."""
    if isinstance(value, dict):
        yield place, value
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from records(part, f"{place}/{key}")


FILES = [
    "format-1/masked",
    "format-1/stream",
    "format-2/masked",
    "format-2/assigned",
    "format-3/masked",
    "format-4/validated",
]


@pytest.mark.parametrize("name", FILES)
def test_every_missing_extra_or_mistyped_key_is_refused(name, tmp_path):
    (header, arrays), path, accepted = unpacked(DATA / f"{name}.npz"), tmp_path / "m", []
    assert opens(header, arrays, path)
    assert not opens(header, {**arrays, "extra": np.ones(1)}, path)
    for place, record in list(records(header)):
        whole = dict(record)
        faults = [{**whole, "extra": 0}]
        for key, value in whole.items():
            faults.append({k: v for k, v in whole.items() if k != key})
            faults.append({**whole, key: {} if value is None else [[]]})
        for fault in faults:
            record.clear()
            record.update(fault)
            if opens(header, arrays, path):
                accepted.append((place, fault))
        record.clear()
        record.update(whole)
    assert accepted == []


@pytest.mark.parametrize("name", FILES)
def test_every_wrong_array_is_refused(name, tmp_path):
    (header, arrays), path, accepted = unpacked(DATA / f"{name}.npz"), tmp_path / "m", []
    for key, array in arrays.items():
        faults = {"rank": array[None], "type": array.astype(complex), "missing": None}
        if array.ndim and array.shape[-1] > 1:
            faults["length 1"] = array[..., :1]
        if array.dtype.kind == "f":
            faults["NaN"] = array * np.nan
        for fault, wrong in faults.items():
            changed = {k: v for k, v in {**arrays, key: wrong}.items() if v is not None}
            if opens(header, changed, path):
                accepted.append((key, fault))
    assert accepted == []


@pytest.mark.parametrize("name", ["format-1/tall", "format-2/tall"])
def test_a_size_is_checked_before_it_is_allocated(name, tmp_path):
    header, arrays = unpacked(DATA / f"{name}.npz")
    key, claim = next(key for key in arrays if key != "format_version"), io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (2**27,)}
    np.lib.format.write_array_header_1_0(claim, shape)
    members = {"claims": (claim.getvalue(), 0), "unpacks": (bytes(2**23), zipfile.ZIP_DEFLATED)}
    for path, (content, method) in members.items():
        opens(header, {k: v for k, v in arrays.items() if k != key}, tmp_path / path)
        with zipfile.ZipFile(tmp_path / path, "a", method) as archive:
            archive.writestr(f"{key}.npy", content)
        tracemalloc.start()
        with pytest.raises(ValueError, match=r"shorter than its shape|more than its own size"):
            longaxis.load(tmp_path / path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**21


class Upload:
    """Like a connection to an object store: it cannot seek, and may take few bytes at a time."""

    def __init__(self, most=None):
        self.data, self.most = b"", most

    def write(self, data):
        self.data += data[: self.most]
        return None if self.most is None else len(data[: self.most])

    def read(self):
        return self.data


def test_a_file_object_is_flushed_and_bytes_are_no_path(tmp_path):
    with (path := tmp_path / "model.npz").open("wb", buffering=2**20) as file:
        PCA(1).fit([[0, 1], [2, 1]]).save(file)
        assert longaxis.load(path).mean_.tolist() == [1, 1]
    with pytest.raises(TypeError, match="BytesIO"):
        longaxis.load(path.read_bytes())


def test_file_objects(tmp_path):
    X = problems.falling(30, 4)
    pca = PCA(2).fit(X)
    pca.save(tmp_path / "path.npz")
    buffer = io.BytesIO(b"before")
    buffer.seek(6)
    with (tmp_path / "object.npz").open("w+b") as on_disk:
        for file, start in ((buffer, 6), (on_disk, 0), (Upload(), None), (Upload(1000), None)):
            pca.save(file)
            if start is not None:
                file.seek(start)
            loaded = longaxis.load(file)
            assert_array_equal(loaded.transform(X), pca.transform(X))
            assert loaded.partial_fit(X).n_samples_ == 60
            assert not getattr(file, "closed", False)
    assert (tmp_path / "object.npz").read_bytes() == (tmp_path / "path.npz").read_bytes()
    with zipfile.ZipFile(tmp_path / "bundle", "w", zipfile.ZIP_DEFLATED) as bundle:
        with bundle.open("new", "w") as member:
            pca.save(member)
        bundle.write(DATA / "model-v1.npz", "old")
    with zipfile.ZipFile(tmp_path / "bundle") as bundle:
        assert [longaxis.load(bundle.open(name)).n_samples_ for name in ("new", "old")] == [30, 50]


def test_wrong_file_objects(tmp_path):
    pca, buffer = PCA(2).fit(np.eye(3)), io.BytesIO()
    pca.save(buffer)
    with pytest.raises(ValueError, match=r"nothing left to read.*seek\(0\)"):
        longaxis.load(buffer)
    with pytest.raises(ValueError, match="The file object is damaged"):
        longaxis.load(io.BytesIO(buffer.getvalue()[:-30]))
    with pytest.raises(OSError, match="took none"):
        pca.save(Upload(0))
    with tempfile.NamedTemporaryFile("w+", dir=tmp_path) as wrapped:
        for call in (pca.save, longaxis.load):
            for text in (io.StringIO(), wrapped):
                with pytest.raises(TypeError, match="open for text"):
                    call(text)
            with pytest.raises(TypeError, match="binary file object"):
                call(None)
    with pytest.raises(ValueError, match="not fitted"):
        PCA().save(untouched := io.BytesIO())
    assert untouched.getvalue() == b""


def test_a_failed_download_is_not_called_damage():
    class Broken:
        def read(self):
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        longaxis.load(Broken())
