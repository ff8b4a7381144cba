"""Exits, forks and Ctrl-C, beside work that is under way."""

import numweft as nw
import pytest
from numweft import nn
from support import assert_interruptible, run_python

BESIDE_A_THREAD = """
import os, signal, threading, time, numweft as nw
x = nw.ones((99, 99), device="{device}")
w = nw.ones((300, 300), device="{device}")
w.requires_grad = True
compiled = nw.compile(lambda x: nw.tanh(x @ x))
block = nw.checkpoint(lambda x: nw.tanh(nw.tanh(x @ x) @ x))
def spin(x):
    return x.sum() * sum(range(10 ** 5))
def work(i):
    {work}
has_begun = threading.Event()
def go_on():
    for i in range(10 ** 9):
        work(i)
        has_begun.set()
threading.Thread(target=go_on, daemon=True).start()
has_begun.wait(60)
"""


@pytest.mark.parametrize(
    "work",
    [
        "(x @ x).sum().item()",
        "nw.grad(spin)(x).numpy()",
        "compiled(x[: i % 99 + 1, : i % 99 + 1]).numpy()",
    ],
)
def test_the_interpreter_ends_cleanly_beside_a_daemon_thread(device, work):
    assert run_python(BESIDE_A_THREAD.format(device=device, work=work) + "print('end')") == "end"


FORKS = """
for i in range(60):
    time.sleep(0.001)
    child = os.fork()
    if child == 0:
        signal.alarm(20)
        work(i)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "a child hung"
print("end")
"""


@pytest.mark.needs_plain_build
@pytest.mark.parametrize(
    "work",
    [
        "compiled(x[: i % 99 + 1, : i % 99 + 1])",
        "w.sum().backward()",
        "nw.grad(lambda x: block(x).sum())(x)",
        "nw.distributed.init().all_reduce(nw.stop_gradient(w))",
    ],
)
def test_a_child_finds_no_lock_held(work):
    assert run_python(BESIDE_A_THREAD.format(device="cpu", work=work) + FORKS) == "end"


def huge(*shape):
    return nw.broadcast_to(nw.ones(shape[-1], device="cpu"), shape)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "work",
    [
        lambda: huge(10**5, 10**6).sum(),
        lambda: huge(10**6, 10**5).max(axis=1),
        lambda: huge(2000, 10**5) @ huge(10**5, 2000),
        lambda: nn.attention(*[huge(1, 1, 200000, 16)] * 3),
    ],
)
def test_ctrl_c_stops_a_long_kernel(work, threads, restore_threads):
    nw.set_num_threads(threads)
    assert_interruptible(work)
    assert nw.ones(10**6, device="cpu").sum().item() == 10**6


def test_ctrl_c_stops_a_plan_between_kernels():
    def f(x, sorts):
        for _ in range(sorts):
            x = nw.sort(nw.sin(x * 1000))
        return x

    graph = nw.capture(f, nw.linspace(0, 1, 10**6, device="cpu"), 2000)
    assert_interruptible(graph.replay)
