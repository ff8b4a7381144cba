""".npz and .safetensors, against NumPy and the safetensors library."""

import io
import json
import pickle
import zipfile

import numweft as nw
import pytest
import safetensors
import safetensors.torch
import torch
from support import DTYPES, FLOAT8, assert_same, held, put, whole

import numpy as np

SAFE_DTYPES = [dtype for dtype in DTYPES if dtype != "complex128"]
NPZ_DTYPES = [dtype for dtype in DTYPES if dtype not in [*FLOAT8, "bfloat16"]]


def samples(dtypes):
    arrays = {dtype: whole(i, 3, 5, dtype=dtype) for i, dtype in enumerate(dtypes)}
    return {**arrays, 'größe/"a"\\b': np.float32(2).reshape(()), "": np.ones((0, 3), "int8")}


def assert_same_dict(found, expected):
    assert found.keys() == expected.keys()
    for name, a in expected.items():
        assert_same(found[name], a)


def to_torch(a):
    dtype = getattr(torch, a.dtype.name)
    if a.size == 0:
        return torch.empty(a.shape, dtype=dtype)
    return torch.frombuffer(bytearray(a.tobytes()), dtype=dtype).reshape(a.shape)


def test_safetensors_both_ways(device, tmp_path):
    arrays, path = samples(held(device, SAFE_DTYPES)), tmp_path / "a.safetensors"
    metadata = {"note": 'a "quoted" {[[[[ ñ'}
    theirs = {name: to_torch(a) for name, a in arrays.items()}
    safetensors.torch.save_file(theirs, path, metadata)
    loaded = nw.load(path, device=device)
    assert nw.load_metadata(path) == metadata
    # The arrays are copies, so their file may go.
    path.write_bytes(b"")
    assert_same_dict(loaded, arrays)
    assert all(x.device == device for x in loaded.values())

    nw.save(
        path, {name: nw.flip(nw.flip(x).copy()) for name, x in loaded.items()}, metadata=metadata
    )
    with safetensors.safe_open(path, "pt") as file:
        assert (set(file.keys()), file.metadata()) == (set(arrays), metadata)
        for name, expected in theirs.items():
            found = file.get_tensor(name)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("compress", [False, True])
def test_npz_both_ways(device, compress, tmp_path):
    arrays, path = samples(held(device, NPZ_DTYPES)), tmp_path / "a.NPZ"
    arrays["long"] = np.asfortranarray(whole(0, 700, 300))
    with path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)
    loaded = nw.load(path, device=device)
    assert list(loaded) == list(arrays)
    assert_same_dict(loaded, arrays)
    nw.save(path, loaded, compress=compress)
    assert (path.stat().st_size < arrays["long"].nbytes) == compress
    assert list(np.load(path)) == list(arrays)
    assert_same_dict(dict(np.load(path)), arrays)


def test_empty_dicts_and_many_members(tmp_path):
    for name in ("a.npz", "a.safetensors"):
        nw.save(tmp_path / name, {})
        assert nw.load(tmp_path / name) == {}
    # More than a zip archive holds without its 64-bit records.
    nw.save(tmp_path / "a.npz", dict.fromkeys(map(str, range(66_000)), nw.ones(1)))
    assert len(np.load(tmp_path / "a.npz")) == len(nw.load(tmp_path / "a.npz")) == 66_000


def npy(a):
    file = io.BytesIO()
    np.save(file, a)
    return file.getvalue()


def archive(members, method=zipfile.ZIP_DEFLATED, **stated):
    """`stated` replaces what the directory says of the first member."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as writer:
        for name, content in members.items():
            writer.writestr(name, content)
        for field, value in stated.items():
            setattr(writer.infolist()[0], field, value)
    return file.getvalue()


def safe(header, data=b"\0" * 8):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def test_files_of_other_writers(tmp_path):
    clutter = {"folder/": b"", "__MACOSX/._a.npy": b"x", "a.npy": npy(np.arange(3))}
    (tmp_path / "zipped").write_bytes(archive(clutter))
    assert_same_dict(nw.load(tmp_path / "zipped"), {"a": np.arange(3)})
    # Its header's length reads as a zip signature's start, and its floats are not aligned.
    header = json.dumps({"a": entry(0, 1, "BOOL"), "b": entry(1, 5, "F32", [1])}).ljust(0x4B50)
    (tmp_path / "blob").write_bytes(safe(header, b"\7" + np.float32(1.5).tobytes()))
    assert_same_dict(nw.load(tmp_path / "blob"), {"a": np.array([True]), "b": np.float32([1.5])})


ONES = npy(np.ones(3))
BAD_FILES = [
    (safe({"a": entry(0, 6), "b": entry(4, 8)}), ValueError, '"b" .* overlaps'),
    (safe({"a": entry(0, 2), "b": entry(4, 8)}), ValueError, "leaves a gap"),
    (safe({"a": entry(0, 2**50)}), ValueError, "out of range"),
    (safe({"a": entry(0, 4)}), ValueError, "last 4 bytes"),
    (safe({"a": entry(0, 8, "F32")}), ValueError, "takes 32 bytes"),
    (safe({"a": entry(0, 8, shape=[2**40, 2**40])}), ValueError, "too large"),
    (safe({"a": entry(0, 8, shape=[-8])}), ValueError, "not a list of counts"),
    (safe({"a": entry(0, 9, "F4"), "b": entry(9, 8, "F4", [1])}), ValueError, "a start and an end"),
    (b'{"weight_map": {"a": "one", "a": "two"}}', ValueError, "gives one name twice"),
    (safe({"a": 1}), ValueError, "no dtype"),
    (safe('{"a": 1, "a": 2}'), ValueError, "one name twice"),
    (safe('{"a": ' + "[" * 10**6), ValueError, "nested"),
    (safe("{]"), ValueError, "not a JSON object"),
    ((2**40).to_bytes(8, "little") + b"{}", ValueError, "the limit is 100000000"),
    (pickle.dumps({"a": 1}), ValueError, "a pickle"),
    (b"version https://git-lfs.github.com/spec/v1", ValueError, "LFS pointer"),
    (archive({"archive/data.pkl": b"x"}), ValueError, "a pickle"),
    (archive({"a.txt": b"hello"}), ValueError, r"no \.npy file in it; the kinds"),
    (archive({"a.npy": b"hello"}), ValueError, r'"a\.npy": it is not a \.npy'),
    (archive({"a.npy": ONES + bytes(10**7)}, file_size=len(ONES)), ValueError, "inflates past"),
    (archive({"a.npy": ONES + bytes(10**7)}), ValueError, "after its elements"),
    (archive({"a.npy": ONES}, file_size=2**40), ValueError, "claims 1099511627776"),
    (archive({"a.npy": ONES}, CRC=1), ValueError, "checksum"),
    (archive({"a.npy": ONES}, zipfile.ZIP_STORED, CRC=1), ValueError, "checksum"),
    (archive({"a.npy": ONES}, zipfile.ZIP_BZIP2), ValueError, "method 12"),
    (archive({"a.npy": ONES, "a": ONES}), ValueError, "two arrays"),
]


@pytest.mark.parametrize(("content", "error", "message"), BAD_FILES, ids=[f[2] for f in BAD_FILES])
def test_bad_files_are_named_with_their_fault(content, error, message, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(error, match=f"load: .*bad.*{message}"):
        nw.load(tmp_path / "bad")


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_a_file_cut_anywhere_is_refused(name, tmp_path):
    path = tmp_path / name
    nw.save(path, {"a": nw.ones(3)})
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"truncated|empty|not a whole zip"):
            nw.load(path)


def test_a_deflated_member_that_is_cut_short_is_refused(tmp_path):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, a=np.arange(300))
    content = bytearray(path.read_bytes())
    size_at = content.rindex(b"PK\1\2") + 20
    size = int.from_bytes(content[size_at : size_at + 4], "little")
    for shorter in [size - 1, size // 2, 5]:
        content[size_at : size_at + 4] = shorter.to_bytes(4, "little")
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            nw.load(path)


def test_a_refused_save_keeps_the_old_file(tmp_path):
    good = {"a": nw.ones(3)}
    for name, arrays, options, message in [
        ("a.npz", {**good, "b": put(whole(0, 2, dtype="bfloat16"), "cpu")}, {}, '"b".*no bfloat16'),
        ("a.npz", {"a\0b": nw.ones(1)}, {}, "cannot hold the name"),
        ("a.npz", good, {"metadata": {"a": "b"}}, "holds metadata"),
        ("a.npz", nw.ones(1), {}, "takes a dict"),
        ("a.npy", good, {}, "must end in"),
        ("a.safetensors", {"a": nw.ones(1, dtype=nw.complex128)}, {}, "no complex128"),
        ("a.safetensors", {"__metadata__": nw.ones(1)}, {}, "for itself"),
        ("a.safetensors", {1: nw.ones(1)}, {}, "str"),
    ]:
        (tmp_path / name).write_text("old")
        with pytest.raises((TypeError, ValueError), match=f"save: .*{message}"):
            nw.save(tmp_path / name, arrays, **options)
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]
        (tmp_path / name).unlink()
