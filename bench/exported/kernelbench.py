"""Exports every fifth program of KernelBench's levels 1 to 3, and times it against eager PyTorch.

    python bench/exported/kernelbench.py KernelBench/KernelBench

Both run in float32 with TF32 off, at the programs' own sizes. Several processes export the programs
and compile their kernels at once, and then take turns to check and time them.
"""

import argparse
import gc
import multiprocessing
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numweft as nw
import torch

# KernelBench's own tolerance for float32, both absolute and relative. Some programs give tiny
# numbers, which anything would match, so the absolute one shrinks with them.
TOLERANCE = 1e-4


class Row(NamedTuple):
    name: str
    # The largest difference, in units of the tolerance.
    error: float
    ours: float
    theirs: float
    kernels: str

    def __str__(self) -> str:
        times = f"{self.ours * 1e3:8.3f} {self.theirs * 1e3:8.3f} {self.theirs / self.ours:5.2f}"
        return f"{self.name[:34]:34} {self.error:7.2g} {times}  {self.kernels}"


class Program:
    def __init__(self, source: Path, folder: str, device: str) -> None:
        self.name = f"{source.parent.name[-1]}/{source.stem}"
        self.device = device
        self.names = runpy.run_path(str(source))
        self.path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")

    def build(self, device: str) -> tuple[torch.nn.Module, list[Any]]:
        torch.manual_seed(0)
        with torch.device(device):
            module = self.names["Model"](*self.names["get_init_inputs"]()).eval()
            return module, self.names["get_inputs"]()

    def gigabytes(self) -> float:
        """A guess at the memory that it needs, from its largest array."""
        try:
            module, inputs = self.build("meta")
            sizes = [x.nbytes for x in [*inputs, *module.parameters()] if torch.is_tensor(x)]
            for layer in module.modules():
                layer.register_forward_hook(lambda _, __, y: sizes.append(getattr(y, "nbytes", 0)))
            module(*inputs)
        except (RuntimeError, NotImplementedError):
            return 4
        return 1 + 3.5 * max(sizes) / 1e9

    def prepare(self) -> None:
        module, inputs = self.build(self.device)
        try:
            torch.onnx.export(module, tuple(inputs), str(self.path), dynamo=False, opset_version=20)
        except RuntimeError:
            # This exporter cannot always fold constants that are on a GPU.
            options = {"dynamo": False, "opset_version": 20, "do_constant_folding": False}
            torch.onnx.export(module, tuple(inputs), str(self.path), **options)
        torch.cuda.empty_cache()
        self.loaded(inputs)()
        nw.synchronize(self.device)

    def loaded(self, inputs: list[Any]) -> Callable[[], nw.Tensor]:
        model = nw.onnx.load(self.path, self.device)
        tensors = [torch.as_tensor(x, device=self.device) for x in inputs]
        given = {
            info.name: nw.from_dlpack(x).astype(info.dtype, copy=False)
            for info, x in zip(model.inputs, tensors, strict=False)
        }
        return lambda: next(iter(model.run(given).values()))

    def seconds(self, call: Callable[[], object]) -> float:
        """The best of the calls that fit in a tenth of a second, and of at least three."""
        times: list[float] = []
        while len(times) < 3 or (sum(times) < 0.1 and len(times) < 30):
            start = time.perf_counter()
            call()
            nw.synchronize(self.device)
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return min(times)

    def measure(self) -> Row:
        module, inputs = self.build(self.device)
        theirs = self.seconds(lambda: module(*inputs))
        expected = module(*inputs)
        torch.cuda.empty_cache()
        run = self.loaded(inputs)
        found = torch.from_dlpack(run())
        assert found.shape == expected.shape, (found.shape, expected.shape)
        scale = min(max(expected.max().item(), -expected.min().item(), 1e-30), 1)
        pieces = zip(found.flatten().split(1 << 26), expected.flatten().split(1 << 26), strict=True)
        error = (
            torch.stack([((a - b).abs() / (scale + b.abs())).max() for a, b in pieces]).max().item()
        )
        del found, expected, pieces
        ours = self.seconds(run)
        with nw.profile() as profile:
            run()
        slowest = sorted(profile.rows(), key=lambda row: -row.seconds)[:4]
        kernels = ", ".join(f"{r.name[:30]} x{r.calls} {r.seconds * 1e3:.2f}" for r in slowest)
        return Row(self.name, error / TOLERANCE, ours, theirs, kernels)

    def attempt(self, step: Callable[[], Row | None]) -> Row | None:
        try:
            return step()
        except Exception as error:
            print(f"{self.name[:34]:34} {type(error).__name__}: {str(error)[:300]}", flush=True)
            return None
        finally:
            gc.collect()
            torch.cuda.empty_cache()
            nw.empty_cache(self.device)


def configure() -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def work(arguments: argparse.Namespace, folder: str, shared: Any) -> None:
    waiting, memory, free, prepared, turn, rows = shared
    configure()
    programs = []
    while (source := waiting.get()) is not None:
        program = Program(source, folder, arguments.device)
        needed = min(program.gigabytes(), arguments.gigabytes)
        with memory:
            memory.wait_for(lambda needed=needed: free.value >= needed)
            free.value -= needed
        start = time.perf_counter()
        program.attempt(program.prepare)
        print(f"{program.name[:34]} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        programs.append(program)
        with memory:
            free.value += needed + 1e-9
            memory.notify_all()
    prepared.wait()
    for program in programs:
        with turn:
            if row := program.attempt(program.measure):
                print(row, flush=True)
                rows.put(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that holds level1 to level3")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--gigabytes", type=float, default=66, help="of the device, to share out")
    arguments = parser.parse_args()
    sources = [
        source
        for source in sorted(arguments.programs.glob("level[123]/*.py"), reverse=True)
        if int(source.name.split("_")[0]) % 5 == 0
    ]
    context = multiprocessing.get_context("fork")
    waiting, rows = context.Queue(), context.SimpleQueue()
    free, prepared = context.Value("d", arguments.gigabytes), context.Barrier(arguments.workers)
    shared = (waiting, context.Condition(), free, prepared, context.Lock(), rows)
    print(f"{'program':34} {'error':>7} {'ours, ms':>8} {'PyTorch':>8} ratio  our slowest kernels")
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            context.Process(target=work, args=(arguments, folder, shared))
            for _ in range(arguments.workers)
        ]
        for worker in workers:
            worker.start()
        for source in [*sources, *[None] * arguments.workers]:
            waiting.put(source)
        for worker in workers:
            worker.join()
    measured = []
    while not rows.empty():
        measured.append(rows.get())
    ratios = [row.theirs / row.ours for row in measured if row.error <= 1]
    print(
        f"{len(ratios)} of {len(sources)} agree, at {statistics.geometric_mean(ratios):.2f} times"
    )


if __name__ == "__main__":
    main()
