"""What version 0.1.0 stored must always open. It wrote the samples, so never write them again."""

import io
import pickle
from pathlib import Path

import numweft as nw
import pytest
from support import assert_same, held, numpy_dtype

import numpy as np

FOLDER = Path(__file__).parent / "released"
VALUES = np.array([[-2, -1, 0], [1, 2, 3]], "float32")


def assert_holds_the_values(arrays):
    """Each array is named after its dtype."""
    for dtype, x in arrays.items():
        assert_same(x, VALUES.astype(numpy_dtype(dtype)))


def test_npy(device):
    assert_same(nw.load(FOLDER / "array.npy", device=device), VALUES)


@pytest.mark.parametrize(("name", "count"), [("arrays.npz", 7), ("arrays.safetensors", 10)])
def test_named_arrays(device, name, count):
    dtypes = list(nw.load(FOLDER / name, device="cpu"))
    assert len(dtypes) == count
    assert_holds_the_values(nw.load(FOLDER / name, device=device, names=held(device, dtypes)))


def test_metadata():
    assert nw.load_metadata(FOLDER / "arrays.safetensors") == {"note": "kept"}


def test_an_empty_npz():
    assert nw.load(io.BytesIO((FOLDER / "empty.npz").read_bytes())) == {}


@pytest.mark.parametrize("name", ["matrix.mtx", "matrix.mtx.gz"])
def test_matrix_market(name):
    assert nw.sparse.mmread(FOLDER / name).toarray().tolist() == VALUES.tolist()


def test_pickles():
    stored = pickle.loads((FOLDER / "objects.pickle").read_bytes())
    assert len(stored["arrays"]) == 10
    assert_holds_the_values(stored["arrays"])
    assert [matrix.format for matrix in stored["sparse"]] == ["csr", "coo", "csc"]
    for matrix in stored["sparse"]:
        assert_same(matrix.toarray(), VALUES)
    assert (stored["dtype"], stored["device"]) == (nw.bfloat16, "cpu")
    drawn = [0.006075084209442139, 0.008453071117401123, 0.8076550960540771]
    assert stored["generator"].random(3).tolist() == drawn


def test_a_seed_keeps_its_numbers(device):
    assert nw.random.default_rng(7, device).integers(1000, size=4).tolist() == [626, 875, 518, 391]
