"""Measures one row: first the peers' kernels in a worker, and then everybody's time."""

import gc
import time

import numweft as nw
import torch
from torch.profiler import ProfilerActivity, profile

from bench.families import Ticket
from bench.inputs import peer_device
from bench.machine import bound_seconds, set_up_peers
from bench.report import Result
from bench.rows import OURS
from bench.timing import Contender, as_graph, microseconds, race, synchronize


def forget(device: str) -> None:
    """Gives back what the last row held."""
    torch.compiler.reset()
    gc.collect()
    nw.empty_cache(device)
    torch.cuda.empty_cache()


def longest_kernel(peer: Contender, device: str) -> str:
    on_cuda = peer_device(device) == "cuda"
    peer.calls[0]()
    synchronize(device)
    with profile(activities=[ProfilerActivity.CUDA if on_cuda else ProfilerActivity.CPU]) as trace:
        peer.calls[0]()
        synchronize(device)
    own_time = "self_device_time_total" if on_cuda else "self_cpu_time_total"
    longest = max(trace.key_averages(), key=lambda event: getattr(event, own_time), default=None)
    return longest.key[:100] if longest and getattr(longest, own_time) else ""


def survey_peers(ticket: Ticket, device: str) -> dict[str, str]:
    """The kernel in which each peer spends longest. This also fills `torch.compile`'s disk cache.

    It runs in another process, since a profiler that has once started slows each later launch.
    """
    set_up_peers()
    try:
        return {peer.name: longest_kernel(peer, device) for peer in ticket.row().peers(device)}
    finally:
        forget(device)


def measure(ticket: Ticket, device: str, rounds: int, kernels: dict[str, str]) -> Result:
    row = ticket.row()
    peers = row.peers(device)
    ours = row.ours(device)
    synchronize(device)
    start = time.perf_counter()
    first_result = ours.calls[0]()
    synchronize(device)
    first_call_seconds = time.perf_counter() - start
    error = row.check(first_result)
    del first_result

    if peer_device(device) == "cuda" and row.graph_microseconds:
        for peer in list(peers):
            microseconds(peer, 2, device)
            each = microseconds(peer, 5, device)
            if each < row.graph_microseconds:
                peers.append(as_graph(peer, 32 if each < 1000 else 1))
    times = race([ours, *peers], device, rounds)
    own = times.pop(OURS)
    best = min(times, key=times.__getitem__)
    bound = bound_seconds(device, row.bytes_moved or 0, row.flops, row.dtype)
    return Result(
        ticket.family,
        row.name,
        microseconds=own,
        peers=times,
        peer_kernel=kernels.get(best.removesuffix(", as a graph"), ""),
        share_of_bound=bound * 1e6 / own,
        first_call_seconds=first_call_seconds,
        error=error,
    )
