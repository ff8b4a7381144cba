"""The examples that run real networks, on small random weights."""

import dataclasses
import json
import runpy
import subprocess
import types
from pathlib import Path

import numweft as nw
import pytest
import torch
from safetensors.numpy import save_file
from scipy import special
from support import assert_close, normal, put, wide
from torch.nn import functional

import numpy as np

ROOT = Path(__file__).parents[3]
WORDS, WIDTH, HEADS, DEPTH = 100, 32, 4, 2


def gpt2_weights():
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (40, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for i in range(DEPTH):
        layers |= {
            f"h.{i}.ln_1": (WIDTH,),
            f"h.{i}.ln_2": (WIDTH,),
            f"h.{i}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{i}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{i}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{i}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {
        name: normal(seed, *shape) * np.float32(0.1 if name.endswith("bias") else 0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def gpt2_logits(weights, tokens):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def affine(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    length = len(tokens)
    x = wide(weights["wte.weight"][tokens]) + weights["wpe.weight"][:length]
    for i in range(DEPTH):
        parts = affine(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
        q, k, v = parts.reshape(length, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(length), q @ k.mT / np.sqrt(WIDTH / HEADS), -np.inf)
        mixed = (special.softmax(scores, -1) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + affine(mixed, f"h.{i}.attn.c_proj")
        y = affine(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        y = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
        x = x + affine(y, f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


@pytest.mark.parametrize("tables", [1, 3])
def test_gpt2(device, tables, tmp_path, monkeypatch):
    stored = gpt2_weights()
    save_file(
        {f"transformer.{name}": a for name, a in stored.items()}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text(json.dumps({"n_head": HEADS}))
    if tables > 1:
        small = types.SimpleNamespace(largest_array_bytes=40 * WIDTH * 4)
        monkeypatch.setattr(nw, "describe_device", lambda _: small)
    gpt2 = types.SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "gpt2.py")))
    weights, heads = gpt2.load(tmp_path, device)
    assert len(gpt2.word_tables(weights)) == tables

    prompt = [0, 39, 40, 99, 80, 79]
    states = gpt2.transform(weights, heads, put([prompt], device), nw.arange(6, device=device))
    assert_close(gpt2.logits(weights, states)[0], gpt2_logits(stored, prompt), atol=1e-4)

    expected = list(prompt)
    for _ in range(20):
        expected.append(int(gpt2_logits(stored, expected)[-1].argmax()))
    calls = []
    attention = nw.nn.attention
    monkeypatch.setattr(nw.nn, "attention", lambda *x, **k: calls.append(1) or attention(*x, **k))
    assert prompt + list(gpt2.generate(weights, heads, prompt, 20)) == expected
    assert len(set(expected[6:])) > 3
    # Once for the prompt, and once for the trace.
    assert len(calls) == 2 * DEPTH


@dataclasses.dataclass
class RandomResNet:
    """It makes up each weight as it first needs it."""

    weights: dict = dataclasses.field(default_factory=dict)

    def new(self, name, *shape, change=lambda a: a):
        self.weights[name] = change(normal(len(self.weights), *shape)).astype("float32")
        return torch.tensor(self.weights[name]).double()

    def convolve(self, x, conv, norm, channels, taps, stride):
        shape = (channels, x.shape[1], taps, taps)
        filters = self.new(f"{conv}.weight", *shape, change=lambda a: a / np.sqrt(a[0].size))
        return functional.batch_norm(
            functional.conv2d(x, filters, stride=stride, padding=taps // 2),
            self.new(f"{norm}.running_mean", channels),
            self.new(f"{norm}.running_var", channels, change=np.exp),
            *(self.new(f"{norm}.{name}", channels) for name in ("weight", "bias")),
        )

    def __call__(self, x):
        x = functional.max_pool2d(self.convolve(x, "conv1", "bn1", 4, 7, 2).relu(), 3, 2, 1)
        for stage in range(1, 5):
            name, channels, stride = f"layer{stage}.0.", 4 * stage, min(stage, 2)
            y = self.convolve(x, f"{name}conv1", f"{name}bn1", channels, 3, stride).relu()
            if stage > 1:
                x = self.convolve(x, f"{name}downsample.0", f"{name}downsample.1", channels, 1, 2)
            x = (x + self.convolve(y, f"{name}conv2", f"{name}bn2", channels, 3, 1)).relu()
        last = self.new("fc.weight", 10, 16, change=lambda a: a / 20)
        return functional.linear(x.mean((2, 3)), last, self.new("fc.bias", 10)).softmax(1)


@pytest.mark.skipif(not (ROOT / "build" / "resnet").exists(), reason="the examples are not built")
def test_resnet(device, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (50, 60, 3), dtype="uint8")
    x = torch.tensor((picture / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    network = RandomResNet()
    best = network(functional.interpolate(x.permute(2, 0, 1)[None], 224, mode="bilinear"))[0].topk(
        5
    )
    save_file(network.weights, tmp_path / "model.safetensors")
    np.save(tmp_path / "picture.npy", picture)
    command = [ROOT / "build" / "resnet", "model.safetensors", "picture.npy", device]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True).replace(":", "").split()
    assert list(map(int, printed[1::3])) == best.indices.tolist()
    assert list(map(float, printed[2::3])) == pytest.approx(best.values.tolist(), abs=5e-5)
