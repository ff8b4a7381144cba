"""Times every configuration of a GPU kernel on some shapes, to fit the cost model by.

python -m bench.configs float16 wgmma 2048x2048x2048 "16x14336x4096 nt"
"""

import argparse
import functools
import os
import re

import numweft as nw
import torch

from bench.families.products import product
from bench.inputs import peer_device, to_ours
from bench.timing import Contender, as_graph, contender, race

VARIABLE = "NUMWEFT_MATMUL_CONFIG"


def compare(dtype: str, shape: str, kernel: str | None, device: str) -> None:
    sizes, layout, *_ = f"{shape} nn".split()
    row = product(dtype, tuple(map(int, sizes.split("x"))), layout)
    theirs = row.make_copies(device, torch.matmul)
    ours = [[to_ours(x, device) for x in pair] for pair in theirs]
    os.putenv(VARIABLE, "")
    chosen = nw.explain_matmul(*ours[0], kernel=kernel).detail
    os.putenv(VARIABLE, "?")
    try:
        nw.explain_matmul(*ours[0], kernel=kernel)
    except ValueError as refusal:
        names = re.findall(r'"(\w[^"]*)"', str(refusal))
    calls = contender("", functools.partial(nw.matmul, kernel=kernel), ours).calls
    peer = contender("PyTorch", torch.matmul, theirs)
    peer.calls[0]()
    contenders = [
        Contender(name, calls, set_up=functools.partial(os.putenv, VARIABLE, name))
        for name in names
    ]
    times = race(
        [*contenders, as_graph(peer) if peer_device(device) == "cuda" else peer], device, rounds=3
    )
    print(row.name)
    for name, time in sorted(times.items(), key=lambda item: item[1]):
        print(f"  {time:9.2f} {name}{' (chosen)' * (name == chosen)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype")
    parser.add_argument("kernel", help='or "any"')
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    kernel = None if arguments.kernel == "any" else arguments.kernel
    for shape in arguments.shapes:
        compare(arguments.dtype, shape, kernel, arguments.device)


if __name__ == "__main__":
    main()
