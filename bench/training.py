"""The rows of `compile`: a step of training, and the cost of tracing."""

import itertools

import numweft as nw
import torch
from torch.nn import functional

from bench.rows import OURS, Field, Row, check, contender, random_inputs, to_ours

SIZES = [784, 256, 256, 10]
BATCH = 64
RATE = 1e-3


def our_loss(weights: list[nw.Tensor], x: nw.Tensor, labels: nw.Tensor) -> nw.Tensor:
    for i in range(0, len(weights), 2):
        activation = "relu" if i + 2 < len(weights) else None
        x = nw.nn.linear(x, weights[i], weights[i + 1], activation=activation)
    return -nw.mean(nw.take_along_axis(nw.nn.log_softmax(x), labels[:, None], axis=1))


def their_step(weights: list[torch.Tensor], x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    for i in range(0, len(weights), 2):
        x = functional.linear(x.relu() if i else x, weights[i], weights[i + 1])
    loss = functional.cross_entropy(x, labels)
    gradients = torch.autograd.grad(loss, weights)
    with torch.no_grad():
        torch._foreach_sub_(weights, gradients, alpha=RATE)
    return loss.detach()


def training_step(device: str) -> Field:
    shapes = [shape for m, n in itertools.pairwise(SIZES) for shape in [(n, m), (n,)]]
    x, *start = random_inputs([(BATCH, SIZES[0]), *shapes], "float32", device)[0]
    labels = torch.arange(BATCH, device=x.device) % SIZES[-1]
    start = [each / each.shape[-1] ** 0.5 for each in start]
    weights = [to_ours(each, device).copy() for each in start]

    @nw.compile
    def our_step(x: nw.Tensor, labels: nw.Tensor) -> nw.Tensor:
        loss, gradients = nw.value_and_grad(our_loss)(weights, x, labels)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight[...] -= RATE * gradient
        return loss

    def copies(dtype: torch.dtype) -> list[torch.Tensor]:
        return [each.to(dtype, copy=True).requires_grad_() for each in start]

    contenders = [
        contender(OURS, our_step, [[to_ours(x, device), to_ours(labels, device)]]),
        contender("PyTorch", their_step, [[copies(torch.float32), x, labels]]),
    ]
    # The loss of the third step shows the updates of the first two.
    exact = copies(torch.float64)
    for _ in range(3):
        errors = check(contenders, their_step(exact, x.double(), labels), 1e-5)
    return Field(contenders, errors, "the peer is eager", allows_graphs=False)


def tracing(device: str) -> Field:
    """A new trace each time, and its first replay, whose kernels are already compiled."""

    def hundred_operations(x: nw.Tensor | torch.Tensor) -> nw.Tensor | torch.Tensor:
        for _ in range(20):
            x = (x @ x) / 256 + abs(x).mean()
        return x

    x = random_inputs([(16, 16)], "float32", device)[0][0]
    contenders = [
        contender(OURS, lambda x: nw.compile(hundred_operations)(x), [[to_ours(x, device)]]),
        contender("PyTorch", hundred_operations, [[x]]),
    ]
    errors = check(contenders, hundred_operations(x.double()), 1e-5)
    return Field(contenders, errors, "the peer only runs them", allows_graphs=False)


def rows(_kind: str) -> list[Row]:
    return [
        Row("training", f"step of {BATCH}x{'-'.join(map(str, SIZES))}", training_step),
        Row("tracing", "100 operations", tracing),
    ]
