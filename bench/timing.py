"""The method: contenders take turns at batches of calls, and each keeps its median."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numweft as nw
import torch

ROUNDS = 5
ROUND_SECONDS = 0.02
# A rest ends with the first spell in which the process is idle.
REST_SPELL_SECONDS = 0.02
MOST_REST_SPELLS = 25
# A call that takes longer is a batch by itself.
LONG_MICROSECONDS = 5e4

Call = Callable[[], Any]


@dataclass
class Contender:
    name: str
    # One for each copy of the inputs.
    calls: Sequence[Call]
    # How many times one call does the work.
    repeats: int = 1
    # Runs before each batch of calls.
    set_up: Call = lambda: None


def contender(
    name: str, function: Callable[..., Any], copies: Sequence[Sequence[Any]]
) -> Contender:
    return Contender(name, [functools.partial(function, *arguments) for arguments in copies])


def synchronize(device: str) -> None:
    nw.synchronize(device)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def microseconds(contender: Contender, count: int, device: str) -> float:
    calls = [contender.calls[i % len(contender.calls)] for i in range(count)]
    contender.set_up()
    synchronize(device)
    start = time.perf_counter()
    for call in calls:
        call()
    synchronize(device)
    return (time.perf_counter() - start) * 1e6 / count / contender.repeats


def as_graph(contender: Contender, least_calls: int = 32) -> Contender:
    """The same PyTorch calls as a CUDA graph, which has no cost for each launch."""
    calls = list(contender.calls) * -(-least_calls // len(contender.calls))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return Contender(f"{contender.name}, as a graph", [graph.replay], len(calls))


def rest() -> None:
    """A library's threads spin for a while after a call, and would slow the next contender."""
    for _ in range(MOST_REST_SPELLS):
        before = time.process_time()
        time.sleep(REST_SPELL_SECONDS)
        if time.process_time() - before < REST_SPELL_SECONDS / 20:
            return


def race(
    contenders: Sequence[Contender],
    device: str,
    rounds: int = ROUNDS,
    round_seconds: float = ROUND_SECONDS,
) -> dict[str, float]:
    """Each contender's median time for one call, in microseconds."""
    counts = {}
    for contender in contenders:
        microseconds(contender, len(contender.calls), device)
        one_call = microseconds(contender, 1, device) * contender.repeats
        if one_call > LONG_MICROSECONDS:
            counts[contender.name] = 1
            continue
        one_call = microseconds(contender, 3, device) * contender.repeats
        counts[contender.name] = max(3, min(5000, int(round_seconds * 1e6 / one_call)))
    times: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):
        for contender in contenders:
            if device == "cpu":
                rest()
                if counts[contender.name] > 1:
                    microseconds(contender, 2, device)
            times[contender.name].append(microseconds(contender, counts[contender.name], device))
    return {name: statistics.median(values) for name, values in times.items()}
