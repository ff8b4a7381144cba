"""All shortest paths in a graph, by squaring its matrix: python shortest_paths.py [device]"""

import sys

import numweft as nw


def shortest_paths(lengths: nw.Tensor) -> nw.Tensor:
    """`lengths[i, j]` is that of the edge from i to j, or infinity. No cycle is negative."""
    nodes = lengths.shape[0]
    distances = nw.where(nw.eye(nodes, dtype=nw.bool, device=lengths.device), 0, lengths)
    # Each product doubles the edges that a path may have.
    for _ in range((nodes - 1).bit_length()):
        distances = nw.semiring_matmul(distances, distances, "min_plus")
    return distances


if __name__ == "__main__":
    generator = nw.random.default_rng(0, device=sys.argv[1] if sys.argv[1:] else nw.best_device())
    has_edge = generator.random((1000, 1000)) < 0.02
    found = shortest_paths(nw.where(has_edge, generator.random((1000, 1000)), nw.inf))
    print(f"the longest of the shortest paths is {float(nw.max(found)):.3f}")
