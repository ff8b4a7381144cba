"""Whole models with random weights, under each library's compiler. Their sizes are not drawn."""

import math
from functools import partial
from types import ModuleType

from bench.draw import Draw
from bench.inputs import SHORT_NAMES
from bench.models import resnet, vit
from bench.models.llama import LLAMA_1B, LLAMA_8B, Decoding
from bench.models.training import Training
from bench.rows import Kind, Row


def dtype_for(draw: Draw) -> str:
    return "bfloat16" if draw.device_kind == "cuda" else "float32"


def training(name: str, model: ModuleType, draw: Draw) -> Row:
    batch, dtype = {"cpu": 4, "cuda": 128, "webgpu": 32}[draw.device_kind], dtype_for(draw)
    return Training(
        f"{name} training step, {SHORT_NAMES[dtype]}, batch {batch}",
        model,
        batch,
        dtype=dtype,
        flops=3 * model.FORWARD_FLOPS * batch,
        graph_microseconds=0,
    )


def decoding(batch: int, draw: Draw, has_four_bits: bool = False) -> Row:
    name, sizes = ("8B", LLAMA_8B) if draw.device_kind == "cuda" else ("1B", LLAMA_1B)
    dtype = dtype_for(draw)
    weights = " with 4-bit weights" if has_four_bits else ""
    return Decoding(
        f"Llama {name}, one token at length 1024, {SHORT_NAMES[dtype]}{weights}, batch {batch}",
        sizes,
        batch,
        1024,
        has_four_bits,
        dtype=dtype,
        graph_microseconds=math.inf,
    )


def kinds(device_kind: str) -> list[Kind]:
    return [
        partial(training, "ResNet-50", resnet),
        partial(training, "ViT-B", vit),
        partial(decoding, 1),
        partial(decoding, 32 if device_kind == "cuda" else 8),
        # On CUDA, where WebGPU's peer runs, PyTorch's 4-bit product takes no float32.
        *([] if device_kind == "webgpu" else [partial(decoding, 1, has_four_bits=True)]),
    ]
