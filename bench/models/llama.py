"""One step of decoding with a Llama, over a cache that is already filled."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numweft as nw
import torch

from bench.inputs import Input, generator_for, indices, to_ours
from bench.models.four_bits import FourBits
from bench.pytorch import PYTORCH
from bench.rows import OURS, Row, checked_error
from bench.timing import Contender


@dataclass(frozen=True)
class Sizes:
    width: int
    hidden: int
    depth: int
    heads: int
    key_heads: int
    words: int


LLAMA_8B = Sizes(4096, 14336, 32, 32, 8, 128256)
LLAMA_1B = Sizes(2048, 5632, 22, 32, 4, 32000)
PRODUCTS = {"q", "k", "v", "out", "gate", "up", "down", "head"}


def rotate(xp: Any, x: Any, cos: Any, sin: Any) -> Any:
    first, second = xp.split(x, 2, axis=-1)
    return xp.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


def block(xp: Any, w: dict[str, Any], x: Any, place: Any, cos: Any, sin: Any) -> Any:
    nn, keys, values = xp.nn, w["keys"], w["values"]
    y = nn.rms_norm(x, w["norm1"])
    q, k, v = (
        nn.linear(y, w[name]).reshape(len(x), -1, 1, keys.shape[-1]) for name in ("q", "k", "v")
    )
    keys[:, :, place], values[:, :, place] = rotate(xp, k, cos, sin), v
    y = nn.attention(rotate(xp, q, cos, sin), keys, values)
    x = x + nn.linear(y.reshape(x.shape), w["out"])
    y = nn.rms_norm(x, w["norm2"])
    return x + nn.linear(nn.silu(nn.linear(y, w["gate"])) * nn.linear(y, w["up"]), w["down"])


def logits(xp: Any, run_block: Callable[..., Any], model: list[dict[str, Any]]) -> Any:
    ends, *blocks = model
    place = ends["place"]
    cos, sin = ends["cos"][place], ends["sin"][place]
    x = xp.nn.embedding(ends["tokens"], ends["words"])
    for weights in blocks:
        x = run_block(weights, x, place, cos, sin)
    return xp.nn.linear(xp.nn.rms_norm(x, ends["norm"]), ends["head"])


@dataclass
class Decoding(Row):
    sizes: Sizes
    batch: int
    length: int
    has_four_bits: bool = False

    def inputs(self) -> list[dict[str, Input]]:
        sizes, dtype, length = self.sizes, self.dtype, self.length
        width, head = sizes.width, sizes.width // sizes.heads

        def matrix(outputs: int, inputs: int) -> Input:
            return Input((outputs, inputs), dtype, lambda x: x / math.sqrt(inputs))

        norm = Input((width,), dtype, torch.ones_like)
        cache = Input((self.batch, sizes.key_heads, length, head), dtype)
        ends = {
            "tokens": indices((self.batch,), sizes.words),
            "place": Input((1,), "int64", lambda x: torch.full_like(x, length - 1)),
            "cos": Input((length, head // 2), dtype, torch.cos),
            "sin": Input((length, head // 2), dtype, torch.sin),
            "words": Input((sizes.words, width), dtype),
            "norm": norm,
            "head": matrix(sizes.words, width),
        }
        each_block = {
            **dict.fromkeys(("norm1", "norm2"), norm),
            **dict.fromkeys(("keys", "values"), cache),
            **dict.fromkeys(("q", "out"), matrix(width, width)),
            **dict.fromkeys(("k", "v"), matrix(sizes.key_heads * head, width)),
            **dict.fromkeys(("gate", "up"), matrix(sizes.hidden, width)),
            "down": matrix(width, sizes.hidden),
        }
        return [ends, *[each_block] * sizes.depth]

    def peers(self, device: str) -> list[Contender]:
        generator = generator_for(device)

        def made(name: str, given: Input) -> Any:
            x = given.make(generator)
            return FourBits.of(x) if self.has_four_bits and name in PRODUCTS else x

        self.model = [
            {name: made(name, each) for name, each in part.items()} for part in self.inputs()
        ]
        theirs = self.converted(lambda x: x, FourBits.for_pytorch)
        # Of the table of words, only a few rows are read.
        self.bytes_moved = sum(
            x.nbytes for part in self.model for name, x in part.items() if name != "words"
        )
        # The blocks are alike, so one is compiled, and a CUDA graph joins them.
        blocks = {
            "PyTorch": partial(block, PYTORCH),
            "torch.compile": torch.compile(lambda *x: block(PYTORCH, *x), dynamic=False),
        }
        return [
            Contender(name, [partial(logits, PYTORCH, run_block, theirs)])
            for name, run_block in blocks.items()
        ]

    def converted(
        self, array: Callable[[torch.Tensor], Any], four_bits: Callable[[FourBits], Any]
    ) -> list[dict[str, Any]]:
        return [
            {
                name: four_bits(x) if isinstance(x, FourBits) else array(x)
                for name, x in part.items()
            }
            for part in self.model
        ]

    def ours(self, device: str) -> Contender:
        model = self.converted(lambda x: to_ours(x, device), lambda x: x.for_us(device))
        return Contender(OURS, [nw.compile(lambda: logits(nw, partial(block, nw), model))])

    def check(self, result: object) -> float:
        """The reference widens one block's weights at a time to float32."""

        def widened(part: dict[str, Any]) -> dict[str, torch.Tensor]:
            return {
                name: x if name in ("tokens", "place") else x.float() for name, x in part.items()
            }

        ends, *blocks = self.model
        expected = logits(
            PYTORCH, lambda w, *x: block(PYTORCH, widened(w), *x), [widened(ends), *blocks]
        )
        # The CPU rounds the rows that it multiplies by 4-bit weights to 8 bits.
        is_precise = self.dtype == "float32" and not self.has_four_bits
        return checked_error([result], [expected], 1e-4 if is_precise else 5e-2)
