import io
import itertools

import numweft as nw
import pytest
from support import COMPLEX, INTEGERS, assert_same, put, whole

import numpy as np

NPY_DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", *COMPLEX]


def npy_bytes(a, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, a, version)
    return file.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


@pytest.mark.parametrize("dtype", NPY_DTYPES)
def test_reads_what_numpy_writes(device, dtype, tmp_path):
    a = whole(1, 3, 4, 5, dtype=dtype, high=100)
    path = tmp_path / "a.npy"
    for version, byte_order, order in itertools.product([(1, 0), (2, 0), (3, 0)], "<>", "CF"):
        path.write_bytes(
            npy_bytes(a.astype(a.dtype.newbyteorder(byte_order), order=order), version)
        )
        loaded = nw.load(path, device=device)
        assert loaded.device == device
        assert_same(loaded, a)


@pytest.mark.parametrize("dtype", NPY_DTYPES)
def test_writes_what_numpy_reads(device, dtype, tmp_path):
    a = whole(2, 4, 5, dtype=dtype)
    for view in [lambda v: v, lambda v: v.T[::-1], lambda v: v[1, 2], lambda v: v[:0]]:
        nw.save(tmp_path / "größe 1", view(put(a, device)))
        assert_same(np.load(tmp_path / "größe 1"), view(a))


@pytest.mark.parametrize(
    "header",
    [
        '{"shape": [2], "descr": "<i2", "fortran_order": False}',
        "{'descr':'<i2','fortran_order':False,'shape':(2L,)}\r\n",
        "{ 'descr' : 'i2' ,\t'fortran_order' : True , 'shape' : ( 2 , ) , }  \0\0",
    ],
)
def test_reads_the_headers_of_other_writers(header, tmp_path):
    (tmp_path / "a.npy").write_bytes(with_header(header, b"\x01\x00\x02\x00"))
    assert nw.load(tmp_path / "a.npy").tolist() == [1, 2]


def claiming(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", b"0" * 64)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"", ValueError, "it is empty"),
        (b"1.0,2.0\n3.0,4.0\n", ValueError, "of another kind"),
        (b"\x93NUMPY\x09\x00" + b" " * 99, ValueError, "version 9"),
        (npy_bytes(np.ones(9))[:-1], ValueError, "takes 72 bytes, but it holds 71"),
        (claiming((10**6, 10**6)), ValueError, "takes 4000000000000 bytes, but it holds 64"),
        (claiming((2**40, 2**40)), ValueError, "too large"),
        (claiming((-1,)), ValueError, "expected a size"),
        (claiming((1,) * 40), ValueError, "at most 32 dimensions"),
        (with_header("{'descr': '<f4'}"), ValueError, "lacks"),
        (npy_bytes(np.array(["text"])), TypeError, "holds strings"),
        (npy_bytes(np.array([None])), TypeError, r'dtype "\|O"'),
        (npy_bytes(np.zeros(2, "i4,f4")), TypeError, "records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_their_fault(content, error, message, tmp_path):
    (tmp_path / "bad.npy").write_bytes(content)
    with pytest.raises(error, match=rf"load: .*bad\.npy.*{message}"):
        nw.load(tmp_path / "bad.npy")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = npy_bytes(np.ones(3))
    for length in range(len(content)):
        (tmp_path / "cut.npy").write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"truncated|empty|not a \.npy"):
            nw.load(tmp_path / "cut.npy")


def test_the_systems_errors_keep_their_class(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.npy"):
        nw.load(tmp_path / "missing.npy")
    with pytest.raises(IsADirectoryError):
        nw.load(tmp_path)
    with pytest.raises(FileNotFoundError):
        nw.save(tmp_path / "no" / "folder.npy", nw.ones(2))


def test_a_failed_save_keeps_the_old_file(tmp_path):
    nw.save(tmp_path / "a.npy", nw.arange(3))
    with pytest.raises(TypeError, match="no bfloat16"):
        nw.save(tmp_path / "a.npy", nw.ones(3, dtype=nw.bfloat16))
    assert np.load(tmp_path / "a.npy").tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]
