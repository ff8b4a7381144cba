"""Sets the peers to their best, records what they are, and measures the machine's limits."""

import functools
import importlib
import importlib.util
import os

import numweft as nw
import threadpoolctl
import torch
import torch._dynamo
import torch._inductor.config

from bench.inputs import Input, generator_for, peer_device, to_ours
from bench.timing import contender, race

# The vector width of each instruction set or OpenBLAS kernel. Any other name counts as 128 bits.
VECTOR_BITS = {
    **dict.fromkeys(["avx2", "haswell", "zen"], 256),
    **dict.fromkeys(["avx512", "avx-512", "skylakex", "cooperlake", "sapphirerapids"], 512),
}
# These hold back a library that cannot be asked what it chose.
LIMITING_VARIABLES = [
    "DNNL_MAX_CPU_ISA",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "NPY_DISABLE_CPU_FEATURES",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_L2_SIZE",
]


def set_up_peers() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(nw.get_num_threads())
    threadpoolctl.threadpool_limits(nw.get_num_threads())
    # Kernels are compiled while other processes work, so they are tuned again when they are timed.
    torch._inductor.config.autotune_local_cache = False


def instruction_sets() -> dict[str, str]:
    """What each library on the CPU has chosen to run."""
    chosen = {"PyTorch": torch.backends.cpu.get_cpu_capability()}
    for pool in threadpoolctl.threadpool_info():
        if pool["internal_api"] == "openblas":
            chosen[f"OpenBLAS {pool['version']}"] = pool["architecture"]
    return chosen


def held_back(ours: str, peers: dict[str, str]) -> list[str]:
    """A complaint for each peer that may not use as wide an instruction set as ours."""

    def bits(name: str) -> int:
        return VECTOR_BITS.get(name.lower(), 128)

    complaints = [f"{name} is set" for name in LIMITING_VARIABLES if name in os.environ]
    return complaints + [
        f"{peer} runs {chosen} code, and numweft runs {ours}"
        for peer, chosen in peers.items()
        if bits(chosen) < bits(ours)
    ]


def describe_machine(device: str) -> dict[str, object]:
    info = nw.describe_device(device)
    on_cuda = peer_device(device) == "cuda"
    libraries = ["numweft", "torch", *(["triton", "cupy"] if on_cuda else ["numpy", "scipy"])]
    versions = {name: importlib.import_module(name).__version__ for name in libraries}
    if on_cuda:
        versions |= {"CUDA": torch.version.cuda, "cuDNN": torch.backends.cudnn.version()}
    return {
        "kind": info.device.kind,
        "name": info.name,
        "architecture": info.architecture,
        "threads": nw.get_num_threads(),
        "versions": versions,
        "instruction_sets": {} if on_cuda else instruction_sets(),
    }


def best_seconds(device: str, name: str, *inputs: Input) -> float:
    """Of an operator, in whichever of the two libraries is faster."""
    theirs = [each.make(generator_for(device)) for each in inputs]
    ours = [to_ours(x, device) for x in theirs]
    contenders = [
        contender(who, getattr(type(arrays[0]), name), [arrays])
        for who, arrays in (("ours", ours), ("theirs", theirs))
    ]
    return min(race(contenders, device, rounds=3).values()) / 1e6


@functools.cache
def bytes_per_second(device: str, power: int) -> float:
    """While 2 ** power bytes are read and written, so that a CPU's caches count."""
    return 2**power / best_seconds(device, "__neg__", Input((2**power // 8,)))


@functools.cache
def flops_per_second(device: str, dtype: str) -> float:
    side = 1536 if peer_device(device) == "cpu" else 6144
    return 2 * side**3 / best_seconds(device, "__matmul__", *[Input((side, side), dtype)] * 2)


def bound_seconds(device: str, bytes_moved: float, flops: float, dtype: str) -> float:
    """The time that memory or arithmetic needs, whichever is longer, at the best measured rate."""
    powers = [30] if peer_device(device) == "cuda" else [18, 20, 22, 24, 26, 28]
    fitting = [power for power in powers if 2 ** (power + 2) > bytes_moved] or powers[-1:]
    memory = bytes_moved / max(bytes_per_second(device, power) for power in fitting)
    if not flops:
        return memory
    # 8-bit arithmetic runs at twice the rate of the widest kind that shares its units.
    is_narrow = dtype in ("int8", "float8_e4m3fn")
    stand_in = {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
    rate = flops_per_second(device, "bfloat16" if is_narrow else stand_in) * (1 + is_narrow)
    return max(memory, flops / rate)
