"""Loading from file objects and shards, by name, beside odd members, and from changing files."""

import gzip
import io
import json
import os
import zipfile

import numweft as nw
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support import assert_same, peak_bytes, run_python, whole

import numpy as np

ARRAYS = {"a": whole(0, 3, 4), "b": whole(1, 5000, dtype="int32"), "c": whole(2, 2, dtype="bool")}
WRITERS = {
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
}


def assert_loaded(found, names):
    assert list(found) == names
    for name in names:
        assert_same(found[name], ARRAYS[name])


@pytest.mark.parametrize("name", WRITERS)
def test_names_pick_members_in_their_order(device, name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path, {**ARRAYS, "large": np.zeros(10**6)})
    assert_loaded(nw.load(path, device, names=iter(["c", "a", "c"])), ["c", "a"])
    assert nw.load(path, names=[]) == {}
    assert peak_bytes(lambda: nw.load(path, "cpu", names=["a"]), "cpu") < 10**5
    with pytest.raises(ValueError, match='none of its 4 members is named "d"'):
        nw.load(path, names=["a", "d"])
    with pytest.raises(TypeError, match="a list of names"):
        nw.load(path, names="a")


class Trickle(io.BytesIO):
    """Like a raw file, it moves fewer bytes than it is asked to."""

    def read(self, size):
        return super().read(min(size, 1000))

    def write(self, content):
        return super().write(content[:1000])


@pytest.mark.parametrize("name", WRITERS)
def test_dicts_from_file_objects(device, name, tmp_path):
    path = tmp_path / name
    WRITERS[name](path, ARRAYS)
    content = path.read_bytes()
    after_a_prefix = Trickle(b"prefix" + content)
    after_a_prefix.seek(6)
    with path.open("rb") as opened, gzip.open(io.BytesIO(gzip.compress(content))) as unpacked:
        for file in [opened, unpacked, after_a_prefix]:
            assert_loaded(nw.load(file, device, names=ARRAYS), list(ARRAYS))
            assert file.read(1) == b""


def test_arrays_follow_each_other_in_a_file_object(device):
    file = Trickle()
    for a in ARRAYS.values():
        nw.save(file, nw.asarray(a, device=device))
    for load in [np.load, lambda file: nw.load(file, device)]:
        file.seek(0)
        for a in ARRAYS.values():
            assert_same(load(file), a)
    file.seek(0)
    with pytest.raises(ValueError, match="has no name"):
        nw.load(file, names=["a"])


def test_file_objects_that_will_not_do(tmp_path):
    class FailingError(Exception):
        pass

    class Failing(io.BytesIO):
        def read(self, size):
            if size > 8192:
                raise FailingError
            return super().read(size)

        def write(self, _content):
            raise FailingError

    np.savez(tmp_path / "a.npz", **ARRAYS)
    with pytest.raises(FailingError):
        nw.load(Failing((tmp_path / "a.npz").read_bytes()))
    with pytest.raises(FailingError):
        nw.save(Failing(), {"a": nw.ones(1)}, format="npz")
    with (tmp_path / "a.npz").open() as text, pytest.raises(TypeError, match="binary mode"):
        nw.load(text)
    reading_end, writing_end = os.pipe()
    os.close(writing_end)
    with os.fdopen(reading_end, "rb") as pipe, pytest.raises(OSError, match="cannot seek"):
        nw.load(pipe)
    with pytest.raises(TypeError, match="a path or a file object, not int"):
        nw.load(3)


def test_the_odd_members_of_an_npz(device, tmp_path):
    words = np.array([["größe", "", "a\0b"], ["𝄞", "x", "y "]])
    strings = {
        "words": words,
        "swapped": np.asfortranarray(words.astype(">U7")),
        "one": np.array("text"),
        "raw": np.array([b"\xff", b"ab"]),
        "none": np.array([], "U1"),
    }
    others = {
        "dates": np.array(["2020-02-29"], "M8[D]"),
        "records": np.ones(2, "i4,f4"),
        "objects": np.array([None]),
        "surrogate": np.array([0x110000], "uint32").view("U1"),
    }
    path = tmp_path / "a.npz"
    np.savez_compressed(path, **strings, a=ARRAYS["a"], **others)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "hello")
        files = {name: archive.read(f"{name}.npy") for name in others}
    loaded = nw.load(path, device)
    assert list(loaded) == list(np.load(path))
    assert_same(loaded.pop("a"), ARRAYS["a"])
    lists = {name: a.tolist() for name, a in strings.items()}
    assert loaded == {**lists, **files, "notes.txt": b"hello"}
    with pytest.raises(TypeError, match=r'"words\.0\.0", not str'):
        nw.save(path, loaded)


def test_a_safetensors_dtype_that_we_lack_comes_as_bytes(device, tmp_path):
    scales = torch.tensor([1, 127, 200], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    safetensors.torch.save_file({"scales": scales, "w": torch.ones(2)}, tmp_path / "a")
    loaded = nw.load(tmp_path / "a", device)
    assert (loaded["scales"], loaded["w"].tolist()) == (bytes([1, 127, 200]), [1, 1])


def write_shards(folder, **changes):
    safetensors.numpy.save_file({"b": ARRAYS["b"]}, folder / "one.safetensors")
    safetensors.numpy.save_file({name: ARRAYS[name] for name in "ac"}, folder / "two.safetensors")
    files = {"a": "two.safetensors", "b": "one.safetensors", "c": "./two.safetensors", **changes}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 20050}, "weight_map": files}, indent=2))
    return index


def test_shards(device, tmp_path):
    index = write_shards(tmp_path)
    assert_loaded(nw.load(index, device), ["a", "b", "c"])
    assert nw.load_metadata(index) == {"total_size": "20050"}
    # A model cache keeps each file as a link to a blob in another folder.
    (tmp_path / "blobs").mkdir()
    index.symlink_to(index.rename(tmp_path / "blobs" / "1f"))
    index.write_text(index.read_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "one.safetensors").unlink()
    assert_loaded(nw.load(index, device, names=["c", "a"]), ["c", "a"])
    with pytest.raises(FileNotFoundError, match=r"one\.safetensors"):
        nw.load(index)
    with pytest.raises(ValueError, match="by its path"):
        nw.load(io.BytesIO(index.read_bytes()))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"d": "one.safetensors"}, r'"one\.safetensors": none of its 1 members is named "d"'),
        ({"a": "x/../../two.safetensors"}, "not a file in or below"),
        ({"a": "/two.safetensors"}, "not a file in or below"),
        ({"a": 1}, "not a file's name"),
    ],
)
def test_a_wrong_index_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        nw.load(write_shards(tmp_path, **changes))


@pytest.mark.parametrize(
    "content",
    [b"1,2\n3,4\n5,6\n", b"\x89HDF\r\n\x1a\n\0\0", b"<!DOCTYPE html>", b'{"a": 1}', b'{"a": '],
)
def test_another_kind_of_file_is_told_which_kinds_load(content, tmp_path):
    (tmp_path / "a.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=r"kinds that can be loaded are \.npy, \.npz, \.safet"):
        nw.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("descr", [">f4", "int16", "bool"])
def test_a_gpu_is_filled_without_a_copy_on_the_host(gpu, descr, tmp_path):
    a = whole(0, 20_000_003 // np.dtype(descr).itemsize, dtype="int8").astype(descr)
    np.save(tmp_path / "a.npy", a)
    loaded = []
    assert peak_bytes(lambda: loaded.append(nw.load(tmp_path / "a.npy", gpu)), "cpu") < a.nbytes / 2
    assert np.array_equal(loaded[0].numpy(), a)


def test_bools_of_any_bytes_become_0_or_1(device, tmp_path):
    for odd in [0, 17]:
        raw = np.zeros(19, "uint8")
        raw[odd] = 6
        np.save(tmp_path / "a.npy", raw.view(bool))
        assert_same(nw.load(tmp_path / "a.npy", device).numpy().view("uint8"), raw // 6)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors", "a.mtx"])
def test_a_file_that_is_being_rewritten_gives_one_version_or_an_error(name, tmp_path):
    code = f"""
import pathlib, threading, numweft as nw
path = pathlib.Path({str(tmp_path / name)!r})
is_text, versions = path.suffix == ".mtx", []
for value in [1, 2]:
    x = nw.full((500, 500), value, dtype="int64", device="cpu")
    saved = x if path.suffix in (".npy", ".mtx") else {{"x": x}}
    (nw.sparse.mmwrite if is_text else nw.save)(path, saved)
    versions.append(path.read_bytes())
writer = threading.Thread(target=lambda: [path.write_bytes(each) for each in versions * 40])
writer.start()
is_last = False
while not is_last:
    is_last = not writer.is_alive()
    try:
        x = (nw.sparse.mmread if is_text else nw.load)(path)
    except (OSError, ValueError):
        assert not is_last
        continue
    x = x["x"] if isinstance(x, dict) else x
    assert x.min() == x.max()
print(int(x.max()))
"""
    assert run_python(code) == "2"
