"""A step of training an image classifier, with float32 master weights and AdamW."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numweft as nw
import torch

from bench.inputs import Input, channels_last, generator_for, indices, to_ours
from bench.pytorch import PYTORCH
from bench.rows import OURS, Function, Row, checked_error
from bench.timing import Contender

RATE, DECAY = 1e-5, 1e-2


@dataclass
class Training(Row):
    model: ModuleType
    batch: int

    def loss(self, xp: Any, weights: dict[str, Any], images: Any, labels: Any) -> Any:
        logits = self.model.logits(xp, weights, images)
        return xp.nn.cross_entropy(xp.astype(logits, xp.float32), labels)

    def peer(self, name: str, loss: Function) -> Contender:
        weights = {
            name: channels_last(weight).clone().requires_grad_()
            for name, weight in self.weights.items()
        }
        optimiser = torch.optim.AdamW(weights.values(), RATE, weight_decay=DECAY, fused=True)
        images = channels_last(self.images)

        def step() -> None:
            loss(weights, images, self.labels).backward()
            optimiser.step()
            optimiser.zero_grad()

        return Contender(name, [step])

    def peers(self, device: str) -> list[Contender]:
        generator = generator_for(device)
        self.weights = {name: each.make(generator) for name, each in self.model.weights().items()}
        self.images = Input((self.batch, 3, 224, 224), self.dtype).make(generator)
        self.labels = indices((self.batch,), 1000).make(generator)
        # The weights and two moments are read and written.
        self.bytes_moved = 6 * sum(weight.nbytes for weight in self.weights.values())
        loss = partial(self.loss, PYTORCH)
        compiled = torch.compile(lambda *arguments: loss(*arguments), dynamic=False)
        return [self.peer("PyTorch", loss), self.peer("torch.compile", compiled)]

    def ours(self, device: str) -> Contender:
        weights = {name: to_ours(weight, device) for name, weight in self.weights.items()}
        moments = {name: (nw.zeros_like(w), nw.zeros_like(w)) for name, w in weights.items()}
        steps = nw.zeros((), device=device)
        loss_and_gradients = nw.value_and_grad(partial(self.loss, nw))

        @nw.compile
        def step(images: nw.Tensor, labels: nw.Tensor) -> tuple[nw.Tensor, nw.Tensor]:
            loss, gradients = loss_and_gradients(weights, images, labels)
            steps[...] += 1
            mean_bias, square_bias = 1 - 0.9**steps, 1 - 0.999**steps
            for name, weight in weights.items():
                mean, square = moments[name]
                mean += 0.1 * (gradients[name] - mean)
                square += 0.001 * (gradients[name] ** 2 - square)
                update = mean / mean_bias / (nw.sqrt(square / square_bias) + 1e-8)
                weight -= RATE * (update + DECAY * weight)
            return loss, gradients["head"]

        images, labels = to_ours(self.images, device), to_ours(self.labels, device)
        return Contender(OURS, [partial(step, images, labels)])

    def check(self, result: Any) -> float:
        """Compares the first loss, and the gradient of the last layer."""
        head = self.weights["head"].clone().requires_grad_()
        loss = self.loss(PYTORCH, self.weights | {"head": head}, self.images.float(), self.labels)
        expected = [loss.detach(), *torch.autograd.grad(loss, head)]
        return checked_error(result, expected, 1e-3 if self.dtype == "float32" else 5e-2)
