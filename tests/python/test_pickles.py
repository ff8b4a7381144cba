"""Pickles that users have stored. These bytes are never rewritten: a new version adds its own."""

import pickle

import numpy as np
import numweft as nw
import pytest
from support import assert_same

ARRAY = (
    b"\x80\x03cnumweft\nTensor\n)\x81(K\x01X\x04\x00\x00\x00int8K\x01K\x02\x86"
    b"X\x03\x00\x00\x00cpuC\x02\x01\x02tb."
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


@pytest.mark.parametrize("stored", [ARRAY, GENERATOR, MATRIX], ids=["array", "generator", "matrix"])
def test_a_later_version_is_refused(stored):
    with pytest.raises(ValueError, match="stored by a later version"):
        pickle.loads(stored.replace(b"(K\x01", b"(K\x63", 1))
