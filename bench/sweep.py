"""Products of seeded random shapes and layouts, beside PyTorch: python -m bench.sweep"""

import argparse
import math
import operator
import random
import statistics

import numweft as nw
import torch

from bench.products import ERROR_LIMITS, Product
from bench.rows import OURS, check, contender, to_ours
from bench.timing import GRAPH_MICROSECONDS, as_graph, microseconds, race

LARGEST = 8192
# Below this, the cost of a call from Python is what is measured.
SHORTEST_MICROSECONDS = 20


def random_product(seed: int, small_share: float) -> Product:
    """Those of even seeds are multiples of 8."""
    choices = random.Random(seed)

    def size() -> int:
        is_small = choices.random() < small_share
        drawn = int(LARGEST ** choices.random()) if is_small else choices.randint(1, LARGEST)
        return drawn if seed % 2 else math.ceil(drawn / 8) * 8

    m, n, k = size(), size(), size()
    room = min(64, LARGEST**2 // max(m * k, k * n, m * n))
    batch = [choices.randint(1, room)] if choices.random() < 0.3 else []
    shape = "x".join(map(str, [*batch, m, n, k])) + " " + choices.choice(["nn", "nt", "tn", "tt"])
    return Product(choices.choice(["float16", "bfloat16", "float32"]), shape)


def measure(product: Product, device: str) -> tuple[float, float, str]:
    theirs = product.inputs(device)
    ours = [[to_ours(x, device) for x in pair] for pair in theirs]
    contenders = [
        contender(OURS, operator.matmul, ours),
        contender("PyTorch", operator.matmul, theirs),
    ]
    check(contenders, theirs[0][0].double() @ theirs[0][1].double(), ERROR_LIMITS[product.dtype])
    if theirs[0][0].is_cuda and microseconds(contenders[1], 5, device) < GRAPH_MICROSECONDS:
        contenders.append(as_graph(contenders[1]))
    times = race(contenders, device, rounds=5, round_seconds=0.005)
    return times.pop(OURS), min(times.values()), repr(nw.explain_matmul(*ours[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument(
        "--small", type=float, default=0, help="the share of sizes that are log-uniform"
    )
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = False
    groups: dict[str, list[tuple[float, float]]] = {}
    for seed in range(arguments.count):
        product = random_product(seed, arguments.small)
        ours, peer, plan = measure(product, arguments.device)
        kind = "float32" if product.dtype == "float32" else "half"
        groups.setdefault(f"{kind}, {'ragged' if seed % 2 else 'aligned'}", []).append((ours, peer))
        print(
            f"{peer / ours:5.2f} {ours:8.1f} µs  {product.dtype:8} {product.shape:22} {plan}",
            flush=True,
        )
    for name, times in sorted(groups.items()):
        mean = statistics.geometric_mean(peer / ours for ours, peer in times)
        worst = min(
            (peer / ours for ours, peer in times if ours > SHORTEST_MICROSECONDS), default=math.nan
        )
        print(f"{name}: {mean:.2f} over {len(times)} shapes; the worst long one is {worst:.2f}")


if __name__ == "__main__":
    main()
