"""What each rank runs for test_distributed.py. Every rank can work out what the others hold."""

import contextlib
import io
import runpy
import time
from pathlib import Path

import numweft as nw
import pytest
from support import DTYPES, assert_close, assert_same, held, put, whole, wide

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"


def check_collectives(group, device, dtype):
    rank, size = group.rank, group.size
    arrays = np.stack([whole(r, 5, 2 * size, dtype=dtype, low=-2, high=2) for r in range(size)])
    # A view, and an odd size for what is shared out.
    x = put(arrays[rank].T, device).T
    for op in ["sum", "prod"] + ["max", "min"] * ("complex" not in dtype):
        exact = getattr(np, op)(arrays.astype("int64") if "int" in dtype else wide(arrays), axis=0)
        expected = exact.astype(arrays.dtype)
        assert_same(group.all_reduce(x[:, :1], op), expected[:, :1])
        assert_same(group.reduce_scatter(x, op, axis=1), np.split(expected, size, 1)[rank])
    assert_same(group.broadcast(x, size - 1), arrays[-1])
    assert_same(group.all_gather(x, axis=-1), np.concatenate(arrays, 1))
    assert_same(group.all_to_all(x.T), np.concatenate(np.split(arrays, size, 2)[rank], 1).T)
    group.send(x, (rank + 1) % size)
    received = group.recv((rank - 1) % size, device)
    assert_same(received, arrays[rank - 1])
    assert received.device == group.all_reduce(x).device == x.device


def check_edges(group):
    rank, size = group.rank, group.size
    assert group.all_gather(nw.asarray(rank)).tolist() == list(range(size))
    assert group.all_reduce(nw.asarray(rank), "mean").item() == (size - 1) / 2
    assert group.all_reduce(nw.asarray(60000, "float16"), "mean").item() == 60000
    for owner in range(size):
        assert nw.isnan(group.all_reduce(nw.asarray(np.nan if rank == owner else 1.0), "max"))
    for collective in [group.all_reduce, group.broadcast, group.all_gather, group.all_to_all]:
        assert collective(nw.zeros((0, 3))).shape == (0, 3)
    # Everyone sends first, and then changes the array.
    large = nw.full(3_000_000, rank)
    for _ in range(2):
        group.send(large, (rank + 1) % size)
        large += 10
    before = (rank - 1) % size
    assert [group.recv(before)[-1].item() for _ in range(2)] == [before, before + 10]
    part = group.split(rank % 2, key=-rank)
    assert part.all_gather(nw.asarray(rank)).tolist() == list(range(rank % 2, size, 2))[::-1]
    assert group.local_rank == part.local_rank == rank
    time.sleep(0.05 * rank)
    arrival = time.time()
    group.barrier()
    departure = time.time()
    assert departure >= group.all_reduce(nw.asarray(arrival, "float64"), "max").item()


def check_refusals(group):
    is_first, x = group.rank == 0, nw.ones(7)
    cases = [
        (lambda: group.all_reduce(x, "median"), "unknown op"),
        (lambda: group.broadcast(x, group.size), "root is"),
        (lambda: group.send(x, -1), "destination is -1"),
    ]
    disagreements = [
        (lambda: group.all_reduce(x[: 3 + is_first]), r"float32 \(4,\).* rank 1 .*\(3,\)"),
        (lambda: group.all_gather(x.astype("int32") if is_first else x), "int32.*float32"),
        (lambda: group.broadcast(x, 99 * is_first), "from rank 99.*from rank 0"),
        (lambda: group.barrier() if is_first else group.all_reduce(x), "barrier.*all_reduce"),
        (lambda: group.all_to_all(x), "cannot be cut"),
    ]
    for work, message in cases + disagreements * (group.size > 1):
        with pytest.raises(ValueError, match=message):
            work()
    assert group.all_reduce(x)[0].item() == group.size


def check_training(group, device):
    train = runpy.run_path(str(EXAMPLES / "data_parallel.py"))["train"]
    with contextlib.redirect_stdout(io.StringIO()):
        together, alone = train(group, device, 10), train(group.split(group.rank), device, 10)
    for actual, expected in zip(together, alone, strict=True):
        assert_close(actual, expected.numpy(), atol=1e-6)


def check_averaging(group, device="cpu", dtypes=("float32", "float64", "float32")):
    """With a bucket each, a parameter that only one rank uses, and gradients that pile up."""
    weights = [nw.ones(3, dtype=dtype, device=device) for dtype in dtypes]
    for weight in weights:
        weight.requires_grad = True
    averager = nw.distributed.GradientAverager(group, weights, bucket_bytes=1)
    passes_so_far = 0
    for passes in [1, 1, 2, 0, 1]:
        for _ in range(passes):
            used = weights if group.rank == 0 else weights[1:]
            sum(
                nw.real(weight * (group.rank + 1)).sum().astype("float32") for weight in used
            ).backward()
        averager.finish()
        passes_so_far += passes
        means = [1 / group.size, (group.size + 1) / 2, (group.size + 1) / 2]
        for weight, mean in zip(weights, means, strict=True):
            assert_close(weight.grad, [passes_so_far * mean] * 3)


def check_averaging_keeps_changes(group, device):
    """Only the first rank changes its gradient, so the others must hear of it."""

    def scale_in_place(w):
        w.grad *= 0.5

    def scale_a_part(w):
        w.grad[1:] *= 0.5

    cases = [
        (lambda w: w.register_hook(lambda gradient: gradient / 2), None, [3, 4]),
        (None, scale_in_place, [3, 4]),
        (None, scale_a_part, [6, 4]),
        (None, lambda w: setattr(w, "grad", nw.clip(w.grad, -7, 7)), [6, 7]),
        (None, lambda w: setattr(w, "grad", None), [0, 0]),
    ]
    for before, after, of_first in cases:
        w, other = (put(np.float32([3, 4]), device) for _ in range(2))
        w.requires_grad = other.requires_grad = True
        averager = nw.distributed.GradientAverager(group, [w, other], bucket_bytes=1)
        if before and group.rank == 0:
            before(w)
        nw.sum(w * w + other).backward()
        if after and group.rank == 0:
            after(w)
        averager.finish()
        assert_close(w.grad, np.mean([of_first] + [[6, 8]] * (group.size - 1), axis=0))
        assert_close(other.grad, [1, 1])


def check_sharded_product(group, device):
    a, b = whole(0, 7, 4 * group.size), whole(1, 4 * group.size, 5)
    own_a, own_b = (np.array_split(x, group.size)[group.rank] for x in (a, b))
    assert_same(
        nw.distributed.sharded_matmul(group, put(own_a, device), put(own_b, device)), own_a @ b
    )


def check_all(group):
    for device in nw.devices():
        # On a GPU each dtype has kernels to compile, and they travel alike.
        for dtype in held(device, DTYPES if device == "cpu" else ["int8", "bfloat16", "float32"]):
            check_collectives(group, device, dtype)
        check_training(group, device)
        check_averaging_keeps_changes(group, device)
        check_sharded_product(group, device)
    check_edges(group)
    check_refusals(group)
    check_averaging(group)


if __name__ == "__main__":
    check_all(nw.distributed.init())
    print("passed")
