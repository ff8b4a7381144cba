"""What test_stand_ins.py runs, each in a new process: python scenarios.py FOLDER NAME

The stand-in driver in FOLDER is loaded first, so the library finds it under the real one's name.
"""

import ctypes
import faulthandler
import random
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numweft as nw
import pytest

driver = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1")
driver.take_log.restype = ctypes.c_char_p
driver.bytes_held.restype = ctypes.c_size_t

MIB = 2**20
DEFAULT_STREAM, ALL_STREAMS = "0", "-1"


def calls(*kinds):
    """The driver's calls of these kinds since the last look, each as a list of words."""
    lines = [line.split() for line in driver.take_log().decode().splitlines()]
    return [line for line in lines if line[0] in kinds]


def current_card():
    context = ctypes.c_ssize_t()
    driver.cuCtxGetCurrent(ctypes.byref(context))
    return context.value - 1 if context.value else None


def set_card(card):
    driver.cuCtxSetCurrent(ctypes.c_ssize_t(0 if card is None else card + 1))


class Foreign:
    """Another library's array of float32."""

    def __init__(self, card, size=4):
        address = ctypes.c_void_p()
        set_card(card)
        assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4 * size)) == 0
        set_card(None)
        (ctypes.c_float * 4).from_address(address.value)[:] = [1, 2, 3, 4]
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "<f4",
            "data": (address.value, False),
        }


def contexts():
    def work(own):
        set_card(own)
        x = nw.asarray([1.0, 2.0], device="cuda:1")
        assert current_card() == own
        with nw.Stream("cuda:1"):
            y = x + x
        nw.Event("cuda:1").synchronize()
        square = nw.empty((256, 256), dtype="float16", device="cuda:1")
        nw.matmul(square, square)
        assert x.tolist() == [1, 2]
        del x, y
        nw.empty_cache("cuda:1")
        with pytest.raises(MemoryError):
            nw.empty(2**40, device="cuda:1")
        assert current_card() == own

    for own in [None, 0, 1]:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(work, own).result()
    assert {line[1] for line in calls("retain", "launch")} == {"1"}


def pointers():
    theirs = Foreign(card=1)
    address = theirs.__cuda_array_interface__["data"][0]
    for named in [None, "cuda:1"]:
        x = nw.asarray(theirs, device=named)
        assert (x.device, x.data_ptr()) == ("cuda:1", address)
    assert calls("retain") == [["retain", "1"]]
    moved = nw.asarray(theirs, device="cuda:0")
    assert (moved.device, moved.tolist()) == ("cuda:0", [1, 2, 3, 4])
    assert moved.data_ptr() != address
    with pytest.raises(ValueError, match="copy"):
        nw.asarray(theirs, device="cuda:0", copy=False)

    theirs.__cuda_array_interface__.update(shape=(0,), data=(0, False))
    assert nw.asarray(theirs, device="cuda:1", copy=False).device == "cuda:1"
    on_host = (ctypes.c_float * 4)()
    theirs.__cuda_array_interface__.update(shape=(4,), data=(ctypes.addressof(on_host), False))
    with pytest.raises(ValueError, match="on no card"):
        nw.asarray(theirs)


def small_tensor_maps():
    source = """
        struct alignas(64) Map { unsigned long long words[16]; };
        extern "C" __global__ void takes_map(const __grid_constant__ Map map) {}"""
    for card, is_blackwell in [("cuda:0", False), ("cuda:2", True)]:
        kernel = nw.cuda.Kernel(source, "takes_map", device=card)
        x = nw.empty((257, 128), device=card)
        # From the first element to the last, these span 16 KiB, just under 128 KiB, and more.
        for view, is_small in [(x[:32, :32], True), (x[:256, :124], True), (x[:, :32], False)]:
            kernel(nw.cuda.TensorMap(view, (8, 32)), grid=1, block=1)
            [(_, low, high)] = calls("map")
            cleared = 2**128 - 1 - (int(high) << 64 | int(low))
            assert cleared == (2**85 if is_blackwell and is_small else 0)


def cache_cap():
    piece = nw.empty(MIB // 4, device="cuda")
    grown = piece
    for _ in range(49):
        grown = nw.concat([grown, piece])
    assert driver.bytes_held() < 300 * MIB

    # A step frees far more than stays in use between steps.
    def step():
        activations = [nw.empty(size * MIB, device="cuda") for size in [3, 7, 7, 20, 33, 33]]
        return [nw.empty_like(activations.pop()) for _ in range(6)]

    for _ in range(3):
        step()
    calls()
    for _ in range(5):
        step()
    assert calls("allocate", "free", "block") == []


def use_and_drop(theirs):
    x = nw.asarray(theirs)
    x += 1
    return weakref.ref(theirs)


def dropping_borrowed():
    for card_finishes in [driver.finish_work, None]:
        owner = use_and_drop(Foreign(0))
        assert calls("block") == []
        nw.memory_stats("cuda")
        assert owner() is not None
        if card_finishes:
            card_finishes()
            nw.empty(1, device="cuda")
        else:
            nw.synchronize("cuda")
        assert owner() is None

    # With the card idle, the owner goes at once.
    theirs = Foreign(0)
    owner = weakref.ref(theirs)
    nw.asarray(theirs)
    del theirs
    assert owner() is None

    # A host that runs far ahead of the card does not pile up the lender's memory.
    owners = [use_and_drop(Foreign(0, 16 * MIB)) for _ in range(20)]
    assert [owner() is not None for owner in owners] == [False] * 16 + [True] * 4


def lend_and_drop():
    x = nw.empty(4, device="cuda")
    x += 1
    x.__dlpack__(stream=77)
    calls()
    del x
    return calls("block", "wait")


def dropping_lent():
    assert lend_and_drop() == [["wait", DEFAULT_STREAM, ALL_STREAMS]]
    # Another stream takes a block only when several are free, and must then wait too.
    for x in [nw.empty(4, device="cuda") for _ in range(4)]:
        x.__dlpack__(stream=77)
    del x
    with nw.Stream("cuda") as stream:
        calls()
        nw.ones(4, device="cuda")
        assert calls("allocate", "wait") == [["wait", str(stream.handle), DEFAULT_STREAM]]


def dropping_lent_with_an_old_driver():
    assert ["block"] in lend_and_drop()


def new_weights(group, sizes):
    weights = [nw.empty(size, device=group.device("cuda")) for size in sizes]
    for weight in weights:
        weight.requires_grad = True
    return weights


def loss_of(weights):
    total = (weights[0] * weights[0]).sum()
    for weight in weights[1:]:
        total = (weight * total).sum()
    return total


def collectives_overlap(group):
    weights = new_weights(group, [1000, 1001, 1002, 1003])
    averager = nw.distributed.GradientAverager(group, weights, bucket_bytes=1)
    for step in range(8):
        loss = loss_of(weights)
        calls()
        loss.backward()
        during = calls("nccl", "launch", "wait", "block", "allocate")
        averager.finish()
        after = calls("nccl", "wait", "block", "allocate")
        for weight in weights:
            weight.grad = None

        sent = [line for line in during if line[0] == "nccl"]
        assert [line[3] for line in sent] == ["1003", "1002", "1001", "1000"]
        [own] = {line[4] for line in sent}
        assert own != DEFAULT_STREAM
        # Each waits for the pass so far, and the pass goes on, and waits for none of them.
        for line in sent:
            assert during[during.index(line) - 1] == ["wait", own, DEFAULT_STREAM]
        assert not any(line[:2] == ["wait", DEFAULT_STREAM] for line in during)
        assert ["block"] not in during + after
        assert ["wait", DEFAULT_STREAM, own] in after
        if step >= 3:
            assert not any(line[0] in {"allocate", "nccl"} for line in after)
            assert not any(line[0] == "allocate" for line in during)


def collectives_keep_their_order(group):
    """The ranks differ in speed, in the parameters that they use and in their number of passes."""
    other, plain = group.split(0), nw.distributed.init()
    x = nw.empty(7, device=group.device("cuda"))
    weights = new_weights(group, [1000, 1001, 1002, 1003])
    averagers = [
        nw.distributed.GradientAverager(group, half, bucket_bytes=1)
        for half in [weights[:2], weights[2:]]
    ]
    chance = random.Random(group.rank)
    calls()
    for step in range(60):
        if step % 3 == 0:
            # A rank may use no parameter at all, if the program then calls the averagers' group.
            passes = [
                chance.sample(weights, chance.randint(1, 4)) for _ in range(chance.randint(0, 2))
            ]
        else:
            passes = [weights[::2] + chance.sample(weights[1::2], chance.randint(0, 2))]
        for used in passes:
            time.sleep(chance.random() / 1000)
            loss_of(used).backward()
        if step % 3 == 0:
            group.all_reduce(x)
        elif step % 3 == 1:
            other.all_reduce(x)
        else:
            plain.barrier()
        for averager in averagers:
            averager.finish()
    log = calls("nccl", "wait")
    order = [[int(word) for word in line[2:4]] for line in log if line[0] == "nccl"]
    assert {count for _, count in order} == {7, 1000, 1001, 1002, 1003}
    for theirs in plain.all_gather(nw.asarray([order], device="cpu")).tolist():
        assert theirs == order

    # The card keeps that order too: a collective on another stream waits for the one before it.
    stream, waits = None, []
    for line in log:
        if line[0] == "nccl":
            assert stream in {None, line[4]} or ["wait", line[4], stream] in waits
            stream, waits = line[4], []
        else:
            waits.append(line)


def collectives():
    group = nw.distributed.init("nccl")
    assert group.size == 2
    collectives_overlap(group)
    collectives_keep_their_order(group)
    unlike = new_weights(group, [5 + group.rank])
    averager = nw.distributed.GradientAverager(group, unlike)
    loss_of(unlike).backward()
    with pytest.raises(ValueError, match=r"disagree.*\(5,\).*\(6,\)"):
        averager.finish()
    assert current_card() is None


if __name__ == "__main__":
    # Ranks that wait for one another in vain show where, and end.
    faulthandler.dump_traceback_later(100, exit=True)
    globals()[sys.argv[2]]()
    print("passed")
