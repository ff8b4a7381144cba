"""One set of 4-bit weights, for both libraries: 32 codes to a scale, as in GGUF's q4_0."""

from dataclasses import dataclass
from typing import Self

import numweft as nw
import torch

from bench.inputs import to_ours
from bench.pytorch import Int4Weight


@dataclass
class FourBits:
    # [rows, blocks, 16]. Byte i has the codes of weights i and i + 16.
    pairs: torch.Tensor
    # [rows, blocks, 1], in the weights' dtype. float16 holds them too.
    scales: torch.Tensor

    @classmethod
    def of(cls, weights: torch.Tensor) -> Self:
        blocks = weights.unflatten(1, (-1, 32))
        scales = (blocks.abs().amax(-1, keepdim=True) / 7).half().to(weights.dtype)
        low, high = ((blocks / scales).round() + 8).to(torch.uint8).chunk(2, -1)
        return cls(low | high << 4, scales)

    @property
    def nbytes(self) -> int:
        return self.pairs.nbytes + 2 * self.scales.numel()

    def codes(self) -> torch.Tensor:
        return torch.cat([self.pairs & 15, self.pairs >> 4], -1)

    def float(self) -> torch.Tensor:
        return self.codes().float().sub_(8).mul_(self.scales).flatten(1)

    def for_pytorch(self) -> Int4Weight:
        codes = self.codes().flatten(1)
        if codes.is_cpu:
            packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes.int(), 1)
        else:
            packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        scales_and_zeros = torch.cat([self.scales, torch.zeros_like(self.scales)], -1)
        return Int4Weight(packed, scales_and_zeros.transpose(0, 1).bfloat16().contiguous())

    def for_us(self, device: str) -> nw.QuantizedTensor:
        blocks = torch.cat([self.scales.half().view(torch.uint8), self.pairs], -1).flatten(1)
        return nw.QuantizedTensor.from_blocks(to_ours(blocks, device), "q4_0")
