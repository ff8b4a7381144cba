"""Pickles that users have stored. These bytes are never rewritten: a new version adds its own."""

import copy
import pickle

import numweft as nw
import pytest
from support import assert_same

import numpy as np

ARRAY = (
    b"\x80\x03cnumweft\nTensor\n)\x81(K\x01X\x04\x00\x00\x00int8K\x01K\x02\x86"
    b"X\x03\x00\x00\x00cpuC\x02\x01\x02tb."
)
PARAMETER = (
    b"\x80\x03cnumweft\nTensor\n)\x81(K\x02X\x07\x00\x00\x00float16K\x01\x85"
    b"X\x03\x00\x00\x00cpuC\x02\x00\x3c\x88tb."
)
GENERATOR = b"\x80\x03cnumweft.random\nGenerator\n)\x81(K\x01K\x07K\x02K\x00X\x03\x00\x00\x00cputb."
MATRIX = (
    b"\x80\x03cnumweft.sparse\ncsr_array\n)\x81(K\x01K\x01K\x02\x86cnumweft\nTensor\nq\x00)\x81"
    b"(K\x01X\x04\x00\x00\x00int8K\x01\x85X\x03\x00\x00\x00cpuC\x01\x03tbh\x00)\x81"
    b"(K\x01X\x05\x00\x00\x00int32K\x01\x85X\x03\x00\x00\x00cpuC\x04\x01\x00\x00\x00tbh\x00)\x81"
    b"(K\x01X\x05\x00\x00\x00int32K\x02\x85X\x03\x00\x00\x00cpuC\x08\x00\x00\x00\x00\x01\x00\x00\x00"
    b"tbtb."
)


def test_the_first_version_opens():
    assert_same(pickle.loads(ARRAY), np.int8([[1, 2]]))
    assert_same(pickle.loads(MATRIX).toarray(), np.int8([[0, 3]]))
    generator = nw.random.default_rng(7, "cpu")
    generator.random(5)
    assert_same(pickle.loads(GENERATOR).random(9), generator.random(9).numpy())


def test_the_second_version_opens():
    w = pickle.loads(PARAMETER)
    assert_same(w, np.float16([1]))
    assert w.requires_grad


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_parameters_stay_parameters_and_stay_tied(device, duplicate):
    w, data = nw.ones(2, device=device), nw.ones(2, device=device)
    w.requires_grad = data.requires_grad = True
    places = [nw.asarray(each, device=device) for each in ([0, 1], [0, 1, 2])]
    matrix = nw.sparse.csr_array((data, *places), shape=(2, 2))
    first, second, constant, matrix = duplicate([w, w, nw.stop_gradient(w), matrix])
    nw.sum(first * 2 + matrix @ second).backward()
    assert (first.grad.tolist(), matrix.data.grad.tolist()) == ([3, 3], [1, 1])
    assert (w.grad, data.grad, constant.requires_grad) == (None, None, False)


@pytest.mark.parametrize("stored", [ARRAY, GENERATOR, MATRIX], ids=["array", "generator", "matrix"])
def test_a_later_version_is_refused(stored):
    with pytest.raises(ValueError, match="stored by a later version"):
        pickle.loads(stored.replace(b"(K\x01", b"(K\x63", 1))
