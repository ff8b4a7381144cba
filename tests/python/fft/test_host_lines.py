"""The CPU's transforms at the lengths and layouts where it changes method."""

import numweft as nw
import pytest

import numpy as np

SHORT = [1, 2, 16, 32, 11 * 13, 127, 131, 2 * 3 * 5 * 7, 512, 1280, 2048]
LONG = [2049, 2 * 1031, 127 * 127, 3**8, 2**13 * 5, 70001, 2**18]


def assert_near(got, want, dtype):
    assert got.shape == want.shape
    limit = (2 + np.log2(want.size)) * np.finfo(dtype).eps * np.linalg.norm(want)
    assert np.linalg.norm(np.asarray(got) - want) <= limit


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", SHORT + LONG)
def test_lines(n, dtype):
    parts = (
        np.random.default_rng(n)
        .normal(size=(2, (67 if n % 512 == 0 else 19) if n in SHORT else 1, n))
        .astype(dtype)
    )
    z = parts[0] + 1j * parts[1]
    for name, x in [("fft", z), ("ifft", z), ("rfft", parts[0]), ("irfft", z)]:
        want = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, float)), n)
        assert_near(getattr(nw.fft, name)(nw.asarray(x), n=n), want, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(600, 70), (3000, 9), (26, 35, 33), (131, 20), (40, 3)])
def test_several_axes(shape, dtype):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    for name in ["fftn", "ifftn", "rfftn", "irfftn"]:
        want = getattr(np.fft, name)(x.astype(float))
        assert_near(getattr(nw.fft, name)(nw.asarray(x)), want, dtype)
