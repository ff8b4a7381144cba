import copy
import pickle

import numweft as nw
import pytest
from scipy import stats
from support import FLOATS, assert_close, assert_same, wide

import numpy as np


def test_philox_gives_its_published_answer(device):
    # Random123's known-answer test of Philox 4x32-10, for a counter and a key of zeros.
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    uniforms = nw.random.default_rng(0, device).random(4)
    assert uniforms.tolist() == [(word >> 8) / 2**24 for word in words]


@pytest.mark.parametrize("dtype", FLOATS)
def test_devices_agree(gpu, dtype):
    here, there = nw.random.default_rng(2**63 + 5), nw.random.default_rng(2**63 + 5, gpu)
    assert_same(there.random((33, 7), dtype), here.random((33, 7), dtype).numpy())
    assert_close(there.standard_normal(999), here.standard_normal(999), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_numbers_are_normal_and_independent(device, dtype):
    generator = nw.random.default_rng(7, device)
    sample = wide(generator.normal(3, 2, 400_000, dtype=dtype))
    assert stats.kstest(sample, stats.norm(3, 2).cdf).pvalue > 1e-3
    quarters = [*sample.reshape(4, -1), wide(generator.standard_normal(100_000))]
    assert np.abs(np.corrcoef(quarters) - np.eye(5)).max() < 0.015


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_numbers_stay_below_one(device, dtype):
    sample = wide(nw.random.default_rng(8, device).random(100_000, dtype))
    assert 0 <= sample.min() < 0.01 < 0.99 < sample.max() < 1


def test_bad_calls():
    with pytest.raises(ValueError, match="from 0 to"):
        nw.random.default_rng(-1)
    with pytest.raises(ValueError, match="scale must be finite, and 0 or more, not -1"):
        nw.random.default_rng(0).normal(0, -1)
    with pytest.raises(TypeError, match="not int32"):
        nw.random.default_rng(0).random(3, nw.int32)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_a_copy_goes_on_from_the_same_place(device, duplicate):
    generator = nw.random.default_rng(7, device)
    generator.random(5), generator.spawn(2)
    other = duplicate(generator)
    assert_same(other.random(9), generator.random(9).numpy())
    assert_same(other.spawn(1)[0].random(9), generator.spawn(1)[0].random(9).numpy())
