"""Operators with many settings, drawn at random and compared with ONNX Runtime."""

import numweft as nw
import onnxruntime
import pytest
from onnx_files import assert_agrees, write
from support import normal

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def window(rng, rank, dilates=True):
    taps = rng.integers(1, 5, rank)
    settings = {"kernel_shape": taps, "strides": rng.integers(1, 4, rank)}
    if rng.random() < 0.3:
        # ONNX Runtime pads by a negative amount if the stride is the larger.
        settings["strides"] = np.minimum(settings["strides"], taps)
        return settings | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates and rng.random() < 0.3:
        settings["dilations"] = rng.integers(1, 3, rank)
    pads = rng.integers(0, taps, (2, rank))
    return settings | {"pads": (pads[[0, 0]] if rng.random() < 0.5 else pads).ravel()}


def convolution(rng, rank):
    settings = window(rng, rank) | {"group": 2}
    return "Conv", [normal(1, 6, 2, *settings["kernel_shape"]), normal(2, 6)], settings


def transposed_convolution(rng, rank):
    settings = window(rng, rank) | {"group": 2}
    if "pads" in settings:
        settings["output_padding"] = rng.integers(0, settings["strides"])
    return "ConvTranspose", [normal(1, 4, 3, *settings["kernel_shape"]), normal(2, 6)], settings


def pool(rng, rank):
    name = rng.choice(["MaxPool", "AveragePool", "LpPool"])
    settings = window(rng, rank)
    if "pads" in settings:
        settings["ceil_mode"] = rng.integers(2)
    if name == "AveragePool":
        settings["count_include_pad"] = rng.integers(2)
    return name, [], settings


def resize(rng, rank):
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    settings = {
        "mode": rng.choice(["nearest", "linear", "cubic"] if rank == 2 else ["nearest"]),
        "coordinate_transformation_mode": rng.choice(ways),
        "nearest_mode": rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    # At other scales, rounding decides between two neighbours that are equally near.
    choices = [0.5, 1, 2, 4] if settings["mode"] == "nearest" else [0.5, 0.7, 1, 1.5, 2, 3.3]
    return "Resize", [None, np.array([1, 1, *rng.choice(choices, rank)], "float32")], settings


def slicing(rng, rank):
    ends = [-(2**63), -20, -9, -3, -1, 0, 1, 4, 8, 20]
    starts, stops = rng.choice(ends, (2, rank))
    return "Slice", [starts, stops, np.arange(-rank, 0), rng.choice([-3, -1, 1, 2], rank)], {}


def padding(rng, rank):
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    pads = rng.integers(-2 if mode in ("constant", "edge") else 0, 4, 2 * rank)
    return "Pad", [pads, np.array(1.5, "float32"), np.arange(2, 2 + rank)], {"mode": mode}


@pytest.mark.parametrize(
    "draw", [convolution, transposed_convolution, pool, resize, slicing, padding]
)
def test_random_settings(device, draw, tmp_path):
    onnxruntime.set_default_logger_severity(3)
    for seed in range(120 if device == "cpu" else 3):
        rng = np.random.default_rng(seed)
        rank = rng.integers(1, 4)
        name, constants, settings = draw(rng, rank)
        names = ["" if x is None else f"c{i}" for i, x in enumerate(constants)]
        settings = {key: np.asarray(value).tolist() for key, value in settings.items()}
        graph = helper.make_graph(
            [helper.make_node(name, ["x", *names], ["y"], **settings)],
            "g",
            *([helper.make_tensor_value_info(each, TensorProto.FLOAT, None)] for each in "xy"),
            [numpy_helper.from_array(x, n) for x, n in zip(constants, names, strict=True) if n],
        )
        opsets = [helper.make_opsetid("", 22)]
        path = write(helper.make_model(graph, ir_version=10, opset_imports=opsets), tmp_path)
        inputs = {"x": normal(seed, 2, 4, *rng.integers(8, 11, rank))}
        try:
            assert_agrees(nw.onnx.load(path, device), path, inputs, 1e-4)
        except AssertionError as error:
            error.add_note(f"{name} {settings} {constants[:4]} on shape {inputs['x'].shape}")
            raise
