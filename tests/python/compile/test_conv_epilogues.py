"""`compile` moves the formula after a convolution into its kernel."""

import numweft as nw
import pytest
import torch
from numweft import nn
from support import assert_close, kernels, normal, put

F = torch.nn.functional
LAYERS = {
    "dense": ("conv2d", (16, 16, 3, 3), {"padding": 1}),
    "pointwise": ("conv2d", (16, 16, 1, 1), {}),
    "depthwise": ("conv2d", (16, 1, 3, 3), {"padding": 1, "groups": 16}),
    "transposed": ("conv_transpose2d", (16, 16, 3, 3), {"stride": 2}),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layer", LAYERS)
def test_activations_with_constants_run_in_the_convolutions(device, layer, dtype):
    name, shape, options = LAYERS[layer]
    arrays = [normal(0, 2, 16, 5, 6), normal(1, *shape) / 8, normal(2, 16)]
    arrays = [x.astype(dtype) for x in arrays]

    def network(module, x, w, b):
        convolve = getattr(module, name)
        hidden = module.hardtanh(convolve(x, w, b, **options), -0.5, 2.0)
        return module.leaky_relu(convolve(hidden, w, b, **options), 0.25) / 3

    compiled = nw.compile(lambda *given: network(nn, *given))
    given = [put(x, device) for x in arrays]
    expected = network(F, *(torch.from_numpy(x).double() for x in arrays)).numpy()
    assert_close(compiled(*given), expected, atol=1e-5 if dtype == "float32" else 1e-2)
    names = [row.name for row in kernels(lambda: compiled(*given)) if row.name != "copy"]
    assert all(each.startswith(name) for each in names), names


def test_a_formula_that_overwrites_the_image_waits_for_the_convolution(device):
    x, w, b = normal(0, 1, 8, 6, 6), normal(1, 8, 8, 3, 3), normal(2, 8)

    @nw.compile
    def update(image, w, b):
        nn.relu(nn.conv2d(image, w, b, padding=1), out=image)

    image = put(x, device)
    update(image, put(w, device), put(b, device))
    expected = F.conv2d(*map(torch.from_numpy, (x, w, b)), padding=1).relu().numpy()
    assert_close(image, expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_pointwise_convolution_adds_the_residual(device, dtype):
    shapes = [(2, 8, 5, 6), (24, 8, 3, 3), (16, 24, 1, 1), (16,), (16, 8, 3, 3), (8, 16, 3, 3)]
    arrays = [(normal(i, *shape) / 4).astype(dtype) for i, shape in enumerate(shapes)]

    def block(module, x, first, pointwise, bias, shortcut, last):
        residual = module.conv2d(x, shortcut, padding=1)
        y = module.conv2d(module.conv2d(x, first, padding=1), pointwise, bias)
        return module.conv2d(module.relu(y + residual), last)

    compiled = nw.compile(lambda *given: block(nn, *given))
    given = [put(x, device) for x in arrays]
    expected = block(F, *(torch.from_numpy(x).double() for x in arrays)).numpy()
    assert_close(compiled(*given), expected, atol=1e-5 if dtype == "float32" else 1e-2)
    assert "conv2d_add_relu" in [row.name for row in kernels(lambda: compiled(*given))]
