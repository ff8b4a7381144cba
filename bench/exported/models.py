"""Checks and times whole models against ONNX Runtime on the CPU, at two input sizes each.

    python bench/exported/models.py --minilm model.onnx --piper voice.onnx --export FOLDER

MiniLM is Xenova/all-MiniLM-L6-v2, and the voice one of rhasspy/piper-voices. With --export,
ResNet-50 and ViT-B/16 are exported from `transformers`, with random weights.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numweft as nw
import onnxruntime

import numpy as np

type Cases = Iterator[tuple[str, dict[str, Any]]]
RNG = np.random.default_rng(0)


def sentences() -> Cases:
    for batch, length in [(1, 16), (8, 128)]:
        tokens = RNG.integers(1000, 20000, (batch, length))
        mask = (np.arange(length) < length - 5 * np.arange(batch)[:, None]).astype("int64")
        names = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
        yield f"{batch} x {length} tokens", names


def phonemes() -> Cases:
    for length in [30, 150]:
        # Without noise, the voice is the same in each run.
        scales = np.array([0, 1, 0], "float32")
        ids = RNG.integers(1, 100, (1, length))
        yield (
            f"{length} phonemes",
            {"input": ids, "input_lengths": np.array([length]), "scales": scales},
        )


def images() -> Cases:
    for batch in [1, 8]:
        yield (
            f"{batch} x 224 x 224",
            {"pixels": RNG.standard_normal((batch, 3, 224, 224), "float32")},
        )


def export(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if path.exists():
        return path
    import torch
    import transformers

    torch.manual_seed(0)
    if name == "resnet50":
        module = transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=1000)
        )
    else:
        module = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    # With all biases alike, the exporter would keep only one of them.
    for weight in module.parameters():
        weight.data += 0.01 * torch.randn_like(weight) * (weight.ndim == 1)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (torch.zeros(2, 3, 224, 224),),
            path,
            input_names=["pixels"],
            dynamic_axes={"pixels": {0: "batch"}},
            dynamo=False,
        )
    return path


def best_seconds(call: Callable[[], object], budget: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, path: Path, cases: Cases, budget: float = 1, profile: bool = False) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = nw.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = nw.onnx.load(path, "cpu")
    for size, inputs in cases:
        start = time.perf_counter()
        found = next(iter(model.run(inputs).values())).numpy()
        first = time.perf_counter() - start
        ours = best_seconds(lambda inputs=inputs: model.run(inputs), budget)
        expected = session.run(None, inputs)[0]
        theirs = best_seconds(lambda inputs=inputs: session.run(None, inputs), budget)
        error = np.abs(found - expected).max() / np.abs(expected).max()
        print(
            f"{name:9} {size:16} error {error:.0e}  first run {first * 1e3:5.0f} ms  "
            f"ours {ours * 1e3:7.2f} ms  ONNX Runtime {theirs * 1e3:7.2f} ms  "
            f"{theirs / ours:.2f} times"
        )
        # ONNX Runtime's threads spin for a while after a run.
        time.sleep(0.2)
        if profile:
            with nw.profile() as kernels:
                model.run(inputs)
            print("\n".join(str(kernels).splitlines()[:12]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", type=Path)
    parser.add_argument("--piper", type=Path)
    parser.add_argument("--export", type=Path, help="a folder for ResNet-50 and ViT")
    parser.add_argument("--profile", action="store_true", help="list our slowest kernels")
    arguments = parser.parse_args()
    models = [("minilm", arguments.minilm, sentences), ("piper", arguments.piper, phonemes)]
    if arguments.export:
        models += [(name, export(name, arguments.export), images) for name in ["resnet50", "vit"]]
    for name, path, cases in models:
        if path:
            compare(name, path, cases(), profile=arguments.profile)


if __name__ == "__main__":
    main()
