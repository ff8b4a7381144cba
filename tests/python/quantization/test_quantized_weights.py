"""Low-bit weights, against the gguf package."""

import copy
import pickle

import gguf
import numweft as nw
import pytest
from support import assert_close, assert_same, kernels, normal, peak_bytes, put, whole, wide

import numpy as np

FORMATS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k", "mxfp4"]
# Where each format has float16 scales, which random bytes would make huge or NaN.
SCALE_BYTES = {"q4_1": [0, 2], "q5_1": [0, 2], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}
ROUNDING = {"float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def kind_of(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_weights(seed, format, *shape, device="cpu"):
    """Blocks of random bits, and what the gguf package makes of them."""
    rng = np.random.default_rng(seed)
    weights, size = gguf.GGML_QUANT_SIZES[kind_of(format)]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
    if format == "mxfp4":
        blocks[..., 0] = rng.integers(119, 124, blocks.shape[:-1])
    else:
        for at in SCALE_BYTES.get(format, [0]):
            scales = rng.standard_normal((*blocks.shape[:-1], 1)) / (8 * weights)
            blocks[..., at : at + 2] = scales.astype(np.float16).view(np.uint8)
    blocks = blocks.reshape(*shape[:-1], -1)
    made = nw.QuantizedTensor.from_blocks(put(blocks, device), format)
    return made, gguf.dequantize(blocks, kind_of(format)), blocks


def exact_rows(seed, *shape, dtype="float32"):
    """Rows that the CPU's rounding to 8 bits leaves as they are: each group reaches 127 steps."""
    groups = whole(seed, *shape[:-1], shape[-1] // 32, 32, low=-100, high=100)
    groups[..., 7] = 127
    steps = 2.0 ** whole(seed + 1, *groups.shape[:-1], 1, low=-8, high=-5)
    return (groups * steps).reshape(shape).astype(whole(0, dtype=dtype).dtype)


def assert_product(actual, expected, dtype="float32"):
    assert str(actual.dtype) == dtype
    assert_close(actual, expected, ROUNDING[dtype], 2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("format", FORMATS)
def test_blocks_dequantise_exactly_and_come_back(device, format):
    weights, expected, blocks = random_weights(0, format, 2, 21, 768, device=device)
    assert (weights.shape, weights.format, weights.dtype) == ((2, 21, 768), format, nw.float32)
    assert weights.device == nw.Device(device)
    assert weights.nbytes == blocks.nbytes // 21 * 32
    assert_same(weights.dequantize(), expected)
    assert_same(weights.mT.dequantize("float16"), expected.mT.astype(np.float16))
    assert_same(weights.to_blocks(), blocks)
    assert_same(weights.to_device("cpu").dequantize(), expected)


def test_scales_that_are_not_finite_stay_so():
    blocks = np.full((3, 18), 0x99, np.uint8)
    blocks[:, :2] = np.array([[np.inf], [-np.inf], [np.nan]], np.float16).view(np.uint8)
    weights = nw.QuantizedTensor.from_blocks(blocks, "q4_0")
    expected = gguf.dequantize(blocks, kind_of("q4_0"))
    assert_same(weights.dequantize(), expected)
    assert_same(nw.nn.linear(nw.ones(32), weights), expected.sum(1))


def test_every_exponent_of_mxfp4():
    blocks = np.full((256, 17), 0x91, np.uint8)
    blocks[:, 0] = np.arange(256)
    weights = nw.QuantizedTensor.from_blocks(blocks, "mxfp4")
    assert_same(weights.dequantize(), gguf.dequantize(blocks, kind_of("mxfp4")))


@pytest.mark.parametrize("format", [name for name in FORMATS if not name.endswith("_k")])
def test_quantize_chooses_the_bytes_that_gguf_does(format):
    w = normal(0, 2, 40, 4096)
    w[0, 0, :32] = 0
    assert_same(nw.quantize(w, format).to_blocks(), gguf.quantize(w, kind_of(format)))


@pytest.mark.parametrize(
    ("format", "error"), [("q8_0", 0.006), ("q4_k", 0.082), ("q5_k", 0.04), ("q6_k", 0.02)]
)
def test_quantize_comes_near_the_weights(device, format, error):
    w = normal(0, 16, 512, dtype="bfloat16")
    w[0, :256], w[1, :256] = 0, -1
    weights = nw.quantize(put(w, device), format)
    assert weights.dtype == nw.bfloat16
    found = gguf.dequantize(weights.to_blocks().numpy(), kind_of(format))
    assert np.sqrt(np.mean((found - wide(w)) ** 2)) < error


@pytest.mark.parametrize("format", FORMATS)
def test_products_agree_with_the_dequantised_weights(device, format):
    k = 2304 if format.endswith("_k") else 2336
    weights, dense, _ = random_weights(1, format, 37, k, device=device)
    for rows, dtype in [(1, "bfloat16"), (13, "float32"), (70, "float32")]:
        x = exact_rows(2, rows, k, dtype=dtype)
        assert_product(nw.nn.linear(put(x, device), weights), wide(x) @ dense.T, dtype)


@pytest.mark.parametrize("format", FORMATS)
def test_tensor_cores_decode_each_format(cuda, format):
    # Hopper's kernel for many rows takes only widths that are multiples of 64.
    odd, even = (2304, 2304) if format.endswith("_k") else (2336, 2368)
    for rows, n, k, dtype in [
        (5, 277, odd, "float16"),
        (11, 277, odd, "bfloat16"),
        (70, 40, odd, "bfloat16"),
        (27, 277, odd, "bfloat16"),
        (90, 277, even, "float16"),
        (150, 276, even, "bfloat16"),
    ]:
        weights, dense, _ = random_weights(1, format, n, k, device=cuda)
        x = normal(2, rows, k, dtype=dtype)
        expected = wide(x) @ dense.T
        # For more than 64 rows, the weights may be rounded to the dtype of x.
        noise = ROUNDING[dtype] / 2 if rows > 64 and k == even else 2e-5
        found = nw.nn.linear(put(x, cuda), weights)
        assert_close(found, expected, ROUNDING[dtype], noise * np.abs(expected).max())


def test_rounding_x_on_the_cpu_stays_within_its_bound():
    weights, dense, _ = random_weights(1, "q4_1", 48, 1024)
    x = normal(2, 9, 1024)
    error = wide(nw.nn.linear(x, weights)) - wide(x) @ dense.T
    steps = np.abs(x).reshape(9, -1, 32).max(-1).repeat(32, -1) / 127
    assert np.all(np.abs(error) <= steps / 2 @ np.abs(dense).T)
    assert np.linalg.norm(error) < 0.006 * np.linalg.norm(x @ dense.T)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_an_element_that_is_not_finite_spoils_its_row_alone(device, special):
    weights, _, _ = random_weights(1, "q4_0", 16, 64, device=device)
    x = exact_rows(2, 3, 64)
    x[1, 40] = special
    found = nw.nn.linear(put(x, device), weights).numpy()
    assert_same(np.isfinite(found), np.broadcast_to([[True], [False], [True]], (3, 16)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lead", [(), (2, 3), (2, 150), (0,)])
def test_a_layer_with_all_its_parts(device, lead, dtype):
    weights, dense, _ = random_weights(1, "q4_0", 40, 96, device=device)
    x, bias, residual = (
        exact_rows(2, *lead, 97 + 31, dtype=dtype),
        normal(3, 40),
        normal(4, *lead, 40),
    )
    # The view starts between aligned addresses.
    shifted = put(np.roll(x, 1, -1), device)[..., 1:97]
    found = nw.nn.linear(
        shifted, weights, put(bias, device), activation="relu", residual=put(residual, device)
    )
    expected = np.maximum(wide(x[..., :96]) @ dense.T + bias, 0) + residual
    # A long prompt may be multiplied by weights that are rounded to its dtype.
    assert_close(found, expected, 1e-5, 1e-2 if lead == (2, 150) and dtype != "float32" else 1e-5)


def test_operators_and_other_dtypes(device):
    weights, dense, _ = random_weights(1, "q5_0", 64, 32, device=device)
    x, y = exact_rows(2, 3, 32), normal(3, 3, 64)
    assert_product(put(x, device) @ weights.T, wide(x) @ dense.T)
    assert_product(put(y, device) @ weights, wide(y) @ dense)
    if nw.holds_dtype(device, "float64"):
        assert_close(nw.nn.linear(put(wide(x), device), weights), wide(x) @ dense.T, 1e-12, 1e-12)


def test_decoding_writes_no_dequantised_copy(device):
    weights, dense, _ = random_weights(1, "q4_0", 1024, 1024, device=device)
    x = put(exact_rows(2, 4, 1024), device)
    assert peak_bytes(lambda: nw.nn.linear(x, weights), device) < dense.nbytes / 16


def test_embedding_takes_rows_and_checks_them(device):
    weights, dense, _ = random_weights(1, "q6_k", 21, 256, device=device)
    indices = np.array([[20, 0, 17], [3, 3, 16]])
    assert_same(nw.nn.embedding(put(indices, device), weights), dense[indices])
    narrow = nw.nn.embedding(put(indices, device), weights.astype("float16"))
    assert_same(narrow, dense[indices].astype(np.float16))
    for bad in (21, -1, 2**32):
        with pytest.raises(IndexError, match="embedding"):
            nw.nn.embedding(put(np.array([bad]), device), weights).numpy()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("offsets", [[3, 3, 4, 75], [0, 0, 1, 1, 2]])
def test_grouped_products(device, offsets, dtype):
    weights, dense, _ = random_weights(1, "mxfp4", 4, 21, 96, device=device)
    x = exact_rows(2, offsets[-1] + 2, 96, dtype=dtype)
    expected = np.zeros((len(x), 21))
    for group, (start, end) in enumerate(zip([0, *offsets][-5:], offsets[-4:], strict=False)):
        expected[start:end] = wide(x[start:end]) @ dense[group].T
    found = nw.grouped_matmul(put(x, device), weights.mT, put(np.array(offsets), device))
    assert_product(found, expected, dtype)
    with pytest.raises(ValueError, match="offsets"):
        nw.grouped_matmul(
            put(x, device), weights.mT, put(np.array([2, 1, 900, -4]), device)
        ).numpy()


def test_gradients_reach_everything_but_the_weights(device):
    weights, dense, _ = random_weights(1, "q4_0", 24, 64, device=device)
    experts, stack, _ = random_weights(2, "q4_0", 2, 24, 64, device=device)
    x, bias = put(exact_rows(3, 5, 64), device), put(normal(4, 24), device)
    offsets = put(np.array([2, 4]), device)

    def loss(x, bias, weights, experts):
        y = nw.nn.linear(x, weights, bias, activation="tanh")
        return nw.sum(y * nw.grouped_matmul(x, experts.mT, offsets))

    found = nw.grad(lambda x, bias: loss(x, bias, weights, experts), argnums=(0, 1))(x, bias)
    expected = nw.grad(loss, argnums=(0, 1))(x, bias, put(dense, device), put(stack, device))
    for actual, wanted in zip(found, expected, strict=True):
        assert_product(actual, wide(wanted))
    _, tangent = nw.jvp(lambda x: nw.nn.linear(x, weights), (x + 1,), (x,))
    assert_product(tangent, wide(x) @ dense.T)


def test_vmap_over_rows_and_over_weights(device):
    weights, dense, _ = random_weights(1, "q4_0", 3, 24, 64, device=device)
    x = exact_rows(2, 3, 2, 64)
    found = nw.vmap(nw.nn.linear)(put(x, device), weights)
    assert_product(found, wide(x) @ dense.mT)
    one, dense, _ = random_weights(1, "q4_0", 24, 64, device=device)
    assert_product(nw.vmap(lambda x: nw.nn.linear(x, one))(put(x, device)), wide(x) @ dense.T)


def test_compile_fuses_epilogues_and_shares_a_plan_between_weights(device):
    @nw.compile
    def layer(x, weights, gate):
        return nw.nn.linear(x, weights) * gate + 0.5

    x, gate = exact_rows(2, 2, 1, 64), normal(3, 2, 1, 24)
    for seed in range(3):
        weights, dense, _ = random_weights(seed, "q4_0", 24, 64, device=device)
        arguments = put(x, device), weights, put(gate, device)
        assert_product(layer(*arguments), wide(x) @ dense.T * gate + 0.5)
    assert [row.name for row in kernels(lambda: layer(*arguments))] == ["linear_multiply_add"]


def test_trees_and_pickles(device):
    weights, dense, _ = random_weights(1, "q5_1", 5, 64, device=device)
    moved = nw.tree.map(lambda x: x.to_device("cpu"), {"w": weights})["w"]
    assert moved.device == nw.Device("cpu")
    assert_same(moved.dequantize(), dense)
    assert_same(pickle.loads(pickle.dumps(weights.T)).dequantize(), dense.T)
    assert_same(copy.deepcopy(weights).dequantize(), dense)
    with pytest.raises(TypeError, match="uint32"):
        nw.tree.map(lambda x: x.astype("float32"), weights).dequantize()


def test_bad_input_is_named(device):
    w = nw.ones((4, 64), device=device)
    with pytest.raises(ValueError, match=r"multiple of 256, not shape \(4, 64\)"):
        nw.quantize(w, "q4_k")
    with pytest.raises(ValueError, match=r"q2_k.*q4_0|q4_0.*q2_k"):
        nw.quantize(w, "q2_k")
    with pytest.raises(TypeError, match="real floats"):
        nw.quantize(w.astype("int32"), "q4_0")
    with pytest.raises(ValueError, match="not finite"):
        nw.quantize(w * nw.nan, "q4_0")
    with pytest.raises(ValueError, match="too large"):
        nw.quantize(w * 1e9, "q4_0")
    with pytest.raises(ValueError, match="18 bytes"):
        nw.QuantizedTensor.from_blocks(w.astype("uint8"), "q4_0")
    with pytest.raises(ValueError, match="does not fit"):
        nw.nn.linear(w[:, :32], nw.quantize(w, "q4_0"))
    with pytest.raises(TypeError, match="QuantizedTensor"):
        nw.sum(nw.quantize(w, "q4_0"))


@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (0, 2, 32)])
def test_empty_weights(device, shape):
    weights = nw.quantize(nw.zeros(shape, device=device), "q4_0")
    assert weights.dequantize().shape == shape
    x = nw.ones((1, shape[-1]), device=device)
    assert_same(x @ weights.mT, np.ones(x.shape, np.float32) @ np.zeros(shape, np.float32).mT)


@pytest.mark.parametrize("rows", [1, 12])
def test_products_that_do_not_depend_on_each_other_run_together(device, rows):
    made = [random_weights(n, "q4_0", n, 288, device=device) for n in (70, 5, 33, 16)]
    layers = nw.compile(lambda x: [nw.nn.linear(x, weights) for weights, _, _ in made])
    for seed in range(3):
        x = exact_rows(seed, rows, 288, dtype="bfloat16")
        for found, (_, dense, _) in zip(layers(put(x, device)), made, strict=True):
            assert_product(found, wide(x) @ dense.T, "bfloat16")
