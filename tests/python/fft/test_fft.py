import numweft as nw
import pytest
import scipy.linalg
from support import COMPLEX, assert_close, assert_same, normal, put, wide

import numpy as np


def assert_transform(actual, expected):
    """The error of a transform grows with the logarithm of its length, against the whole result."""
    assert actual.shape == expected.shape
    eps = nw.finfo(actual.dtype).eps
    allowed = eps * (2 + np.log2(max(expected.size, 1))) * np.linalg.norm(expected)
    assert np.linalg.norm(wide(actual) - expected) <= allowed


def lengths_for(device):
    """Each radix, primes, and lengths past one pass of the kernels. Each costs a GPU a kernel."""
    few = [1, 2, 7, 17, 60, 256, 1001, 2**14, 100003]
    long = [3**7, 7**4, 4096, 5000, 2 * 1009, 2 * 3**7, 44100, 3 * 2**17]
    return [*few, *range(3, 70), *long] if device == "cpu" else few


@pytest.mark.parametrize("dtype", COMPLEX)
def test_every_length_agrees_with_numpy(device, dtype):
    for n in lengths_for(device):
        z = normal(n, 11 if n < 2000 else 2, n, dtype=dtype)
        x = put(z, device)
        assert_transform(nw.fft.fft(x), np.fft.fft(wide(z)))
        assert_transform(nw.fft.ifft(x), np.fft.ifft(wide(z)))
        assert_transform(nw.fft.rfft(nw.real(x)), np.fft.rfft(wide(z.real)))
        assert_transform(nw.fft.irfft(x, n), np.fft.irfft(wide(z), n))
        assert_same(x, z)


@pytest.mark.parametrize("n", [2 * 3**7, 2**17])
def test_threads_that_share_a_long_line_keep_its_bits(n, restore_threads):
    z = normal(0, 3, n, dtype="complex64")
    x = nw.asarray(z)
    for name, given in [("fft", x), ("rfft", nw.real(x)), ("irfft", x[:, : n // 2 + 1])]:
        nw.set_num_threads(1)
        alone = getattr(nw.fft, name)(given)
        assert_transform(alone, getattr(np.fft, name)(wide(given)))
        nw.set_num_threads(7)
        assert_same(getattr(nw.fft, name)(given), alone.numpy())


def assert_all_kinds(z, device):
    """Each has a complex transform of the length of z's lines."""
    x, reals, n = put(z, device), z.view(z.real.dtype), z.shape[-1]
    assert_transform(nw.fft.fft(x), np.fft.fft(wide(z)))
    assert_transform(nw.fft.rfft(put(reals, device)), np.fft.rfft(wide(reals)))
    spectrum = np.concatenate([z, z[..., :1]], axis=-1)
    assert_transform(nw.fft.irfft(put(spectrum, device)), np.fft.irfft(wide(spectrum), 2 * n))


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("n", [32, 105, 1000, 2048, 4096, 3**8, 8192, 10240, 16384, 3**10, 44100])
def test_enough_lines_for_a_kernel_of_their_length(device, dtype, n):
    elements = 2**18 if n & (n - 1) else 2**16
    assert_all_kinds(normal(n, elements // n + 3, n, dtype=dtype), device)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("n", [3**7, 5000, 7**5, 3 * 2**17, 2**21])
def test_lines_that_a_gpu_takes_in_stages(device, dtype, n):
    z = normal(n, 3 if n < 2**17 else 1, n, dtype=dtype)
    assert_all_kinds(z, device)
    assert_transform(nw.fft.ifft(put(z, device)), np.fft.ifft(wide(z)))


@pytest.mark.parametrize("n", [26, 131, 5003])
def test_many_lines_of_a_length_with_a_large_factor(device, n):
    z = normal(n, 2**16 // n + 3, n, dtype="complex64")
    assert_transform(nw.fft.fft(put(z, device)), np.fft.fft(wide(z)))
    assert_transform(nw.fft.rfft(put(z.real, device)), np.fft.rfft(wide(z.real)))
    assert_transform(nw.fft.ifft(put(z.T, device), axis=0), np.fft.ifft(wide(z.T), axis=0))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (26, "complex64"),
        (127, "complex64"),
        (3 * 11 * 37, "complex64"),
        (4 * 59 * 61, "complex64"),
        (24 * 43, "complex128"),
    ],
)
def test_enough_lines_for_the_butterflies_of_large_primes(device, dtype, n):
    z = normal(n, 2**18 // n + 3, n, dtype=dtype)
    assert_all_kinds(z, device)
    columns = np.ascontiguousarray(z.T)
    assert_transform(nw.fft.ifft(put(columns, device), axis=0), np.fft.ifft(wide(columns), axis=0))
    if n % 2 != 0:
        assert_transform(nw.fft.rfft(put(z.real, device)), np.fft.rfft(wide(z.real)))


@pytest.mark.parametrize(("n", "dtype"), [(2 * 5625, "complex64"), (6000, "complex128")])
def test_lines_that_two_workgroups_share(device, dtype, n):
    z = normal(n, max(nw.describe_device(device).processors, 2**18 // n) + 1, n, dtype=dtype)
    assert_all_kinds(z, device)
    assert_transform(nw.fft.ifft(put(z, device)), np.fft.ifft(wide(z)))


def test_a_prime_line_in_several_stages(device):
    z = normal(0, 1, 600_011, dtype="complex64")
    assert_transform(nw.fft.ifft(put(z, device)), np.fft.ifft(wide(z)))


def test_a_compiled_transform_of_long_lines(device):
    compiled = nw.compile(lambda x: nw.fft.rfft(x * 2))
    for seed in range(3):
        a = normal(seed, 5, 2**15)
        assert_transform(compiled(put(a, device)), np.fft.rfft(wide(a) * 2))


@pytest.mark.parametrize("n", [64, 2**15])
def test_real_lines_that_start_between_two_pairs(device, n):
    a = normal(n, 2**17 + 1)
    lines = put(a, device)[1:].reshape(-1, n)
    assert_transform(nw.fft.rfft(lines), np.fft.rfft(wide(a[1:]).reshape(-1, n)))


def test_many_long_lines_need_little_memory_beside_their_result(device, small):
    if small:
        pytest.skip("a batch of lines is large")
    a = normal(0, 501, 2**16)
    x = put(a, device)
    nw.empty_cache(device)
    spectrum = nw.fft.rfft(x)
    memory = nw.memory_stats(device)
    assert memory.peak_bytes - memory.allocated_bytes < 0.6 * a.nbytes
    assert_transform(spectrum[::25], np.fft.rfft(wide(a[::25])))
    assert_transform(nw.fft.irfft(spectrum), wide(a))


@pytest.mark.large
def test_a_line_of_more_than_two_billion_elements(device):
    if device.startswith("webgpu") or nw.describe_device(device).memory_bytes < 64 << 30:
        pytest.skip("the device is too small")
    n, place = 5 * 2**29, 2**31 + 12345
    x = nw.zeros(n, device=device)
    x[place] = 1
    k = np.arange(0, n // 2 + 1, 100003)
    assert_transform(nw.fft.rfft(x)[::100003], np.exp(-2j * np.pi * (k * place % n) / n))
    del x
    nw.empty_cache(device)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_lengths_axes_and_norms(device, name):
    a = normal(1, 3, 8, 6, dtype="float32" if name in ["rfft", "ihfft"] else "complex64")
    for n, axis, norm in [(None, -1, None), (4, 1, "ortho"), (7, 0, "forward")]:
        actual = getattr(nw.fft, name)(put(a, device)[::-1], n=n, axis=axis, norm=norm)
        assert_transform(actual, getattr(np.fft, name)(wide(a[::-1]), n, axis, norm))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(device, name):
    a = normal(2, 3, 8, 6, dtype="float32" if name == "rfft" else "complex64")
    for function, options in [
        (name + "2", {}),
        (name + "n", {}),
        (name + "n", {"s": (4, 7), "axes": (2, 0), "norm": "ortho"}),
    ]:
        actual = getattr(nw.fft, function)(put(a, device), **options)
        assert_transform(actual, getattr(np.fft, function)(wide(a), **options))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "shape", [(5, 1, 12, 7), (64, 33, 32), (2, 1024, 35), (2048, 3), (4096, 17), (9000, 2)]
)
def test_lines_that_are_columns(device, shape, dtype):
    z = normal(3, *shape, dtype=dtype)
    assert_transform(nw.fft.fftn(put(z, device)), np.fft.fftn(wide(z)))
    for axis in range(z.ndim - 1):
        assert_transform(nw.fft.ifft(put(z, device), axis=axis), np.fft.ifft(wide(z), axis=axis))


def test_walsh_hadamard(device):
    for n in [1, 8, 2048]:
        a = normal(n, n, 3)
        assert_transform(nw.fft.fwht(put(a, device), axis=0), scipy.linalg.hadamard(n) @ wide(a))


def test_frequencies_and_shifts(device):
    for n in [1, 6, 7]:
        assert_close(nw.fft.fftfreq(n, d=0.5, device=device), np.fft.fftfreq(n, 0.5))
        assert_close(nw.fft.rfftfreq(n, d=3, device=device), np.fft.rfftfreq(n, 3))
    a = normal(3, 4, 5)
    assert_same(nw.fft.fftshift(put(a, device)), np.fft.fftshift(a))
    assert_same(nw.fft.ifftshift(put(a, device), axes=1), np.fft.ifftshift(a, 1))


def test_empty_batches_and_other_dtypes(device):
    assert nw.fft.rfft(nw.zeros((0, 8), device=device)).shape == (0, 5)
    for dtype in ["int32", "bool", "float16"]:
        assert_same(nw.fft.fft(nw.ones(2, dtype=dtype, device=device)), np.complex64([2, 0]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nw.fft.fft(x, n=0), ValueError, "length is 0"),
        (lambda x: nw.fft.fft(x, norm="unit"), ValueError, "unknown norm"),
        (lambda x: nw.fft.rfft(x * 1j), TypeError, "real numbers"),
        (lambda x: nw.fft.fftn(x, s=(2,), axes=(0, 1)), ValueError, "do not fit"),
        (lambda x: nw.fft.fwht(x), ValueError, "power of two"),
        (lambda x: nw.fft.fft(x, n=2**60), (ValueError, MemoryError), "."),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(nw.ones((2, 3)))


@pytest.mark.parametrize("n", [15, 22, 23])
def test_derivatives_of_half_spectra(device, n):
    a, weights = normal(0, 3, n), normal(1, 3, n // 2 + 1, dtype="complex64")
    matrix = np.fft.rfft(np.eye(n))
    x = put(a, device)
    (gradient,) = nw.vjp(nw.fft.rfft, x)[1](put(weights, device))
    assert_transform(gradient, (wide(weights) @ matrix.conj().T).real)
    assert_transform(nw.jvp(nw.vmap(nw.fft.rfft), (x,), (x,))[1], wide(a) @ matrix)


@pytest.mark.parametrize("length", [540, 1690, 3000, 4064])
def test_a_few_middling_lines_on_the_cpu(length):
    x = np.random.default_rng(length).standard_normal((3, length))
    spectrum = nw.fft.rfft(nw.asarray(x))
    np.testing.assert_allclose(spectrum, np.fft.rfft(x), atol=1e-12)
    np.testing.assert_allclose(nw.fft.irfft(spectrum), x, atol=1e-14)
    np.testing.assert_allclose(nw.fft.ifft(nw.asarray(x + 1j)), np.fft.ifft(x + 1j), atol=1e-14)
