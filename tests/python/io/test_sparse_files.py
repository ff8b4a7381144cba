"""load_npz and save_npz, against SciPy's."""

import io

import numweft as nw
import pytest
import scipy.sparse as sp
from numweft import sparse
from support import assert_same, whole

import numpy as np

DENSE = whole(0, 6, 8) * whole(1, 6, 8, dtype="bool")
MATRICES = {
    "csr": sp.csr_array(DENSE),
    "csc": sp.csc_matrix(DENSE),
    "coo": sp.coo_array((np.float32([1, 2, 3]), ([2, 0, 2], [1, 3, 1])), shape=(3, 5)),
    "empty": sp.csr_array((0, 4), dtype="float32"),
    "dia": sp.dia_array((whole(2, 3, 9), [-2, 0, 5]), shape=(4, 7)),
    "short dia": sp.dia_array((whole(2, 2, 3), [-1, 1]), shape=(5, 5)),
    "bsr": sp.bsr_array(DENSE, blocksize=(3, 2)),
    "flat bsr": sp.bsr_array(DENSE, blocksize=(1, 4)),
    "empty bsr": sp.bsr_array((6, 8), blocksize=(2, 2), dtype="float32"),
}


@pytest.mark.parametrize("name", MATRICES)
def test_both_ways_with_scipy(device, name, tmp_path):
    matrix, path = MATRICES[name], tmp_path / "a.npz"
    layout = "csr" if matrix.format in ("dia", "bsr") else matrix.format
    sp.save_npz(path, matrix)
    assert nw.load(path, device)["format"] == matrix.format.encode()
    found = sparse.load_npz(path, device=device)
    assert (found.format, found.device) == (layout, device)
    assert_same(found.toarray(), matrix.toarray())
    for given, compressed in [(found, True), (matrix, False)]:
        sparse.save_npz(path, given, compressed)
        theirs = sp.load_npz(path)
        assert (theirs.format, isinstance(theirs, sp.sparray)) == (layout, True)
        assert_same(theirs.toarray(), matrix.toarray())


def npz(**members):
    np.savez(file := io.BytesIO(), **members)
    file.seek(0)
    return file


def test_coordinates_in_one_array_and_a_format_as_text():
    file = npz(format="coo", shape=[2, 3], data=[1.5, 2], coords=[[0, 1], [2, 0]])
    found = sparse.load_npz(file, dtype="float32")
    assert_same(found.toarray(), np.float32([[0, 0, 1.5], [2, 0, 0]]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 1}, "holds no sparse matrix"),
        ({"format": "lil"}, 'unknown format "lil"'),
        ({"format": "coo"}, "is named"),
        ({"shape": [2]}, "1 dimensions, not 2"),
        ({"indices": [5]}, "out of range"),
        ({"indptr": [0, 9, 1]}, "indptr"),
        ({"data": ["a"]}, '"data" is not an array: it holds strings'),
        ({"format": "bsr", "data": np.ones((1, 1, 1)), "indptr": [0, 1, 9]}, "indptr"),
        ({"format": "bsr", "data": np.ones((1, 3, 1))}, "do not tile"),
        ({"format": "dia", "data": np.ones((1, 2)), "offsets": [0, 1]}, "2 offsets for 1"),
    ],
)
def test_bad_files_are_refused(changes, message):
    sound = {"format": b"csr", "shape": [2, 2], "data": [1], "indices": [0], "indptr": [0, 1, 1]}
    with pytest.raises((TypeError, ValueError), match=f"load_npz: .*{message}"):
        sparse.load_npz(npz(**{**sound, **changes}))
