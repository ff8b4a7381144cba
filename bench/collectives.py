"""Times `all_reduce` beside the MPI call under it: mpirun -n 2 python bench/collectives.py

The peer is mpi4py, writing into a buffer that it has already.
"""

import statistics
import time

import numweft as nw

import numpy as np

group = nw.distributed.init()

from mpi4py import MPI  # noqa: E402

for size in [4, 2**16, 2**26]:
    given = np.ones(size // 4, "float32")
    x, total = nw.asarray(given), np.empty_like(given)
    calls = {
        "numweft": lambda x=x: group.all_reduce(x),
        "MPI": lambda given=given, total=total: MPI.COMM_WORLD.Allreduce(given, total),
    }
    if calls["numweft"]()[-1].item() != group.size:
        raise AssertionError("numweft is wrong")
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(41):
        for name, call in calls.items():
            group.barrier()
            start = time.perf_counter()
            call()
            times[name].append(1e6 * (time.perf_counter() - start))
    ours, bare = map(statistics.median, times.values())
    if group.rank == 0:
        print(f"{size} bytes: {ours:.1f} µs, MPI {bare:.1f} µs, {ours / bare:.2f} times as long")
