"""Draws the sizes, layouts and dtypes of a row from a seed."""

import math
import random

# The powers of two between which a large input's elements lie: for small rows, then for large ones.
ELEMENT_POWERS = {"cpu": (14, 19, 24), "cuda": (18, 23, 27), "webgpu": (18, 22, 26)}


class Draw:
    """The choices of one row. They follow from its own seed, so no other row disturbs them."""

    def __init__(self, seed: str, device_kind: str, is_large: bool) -> None:
        self.random = random.Random(seed)
        self.device_kind = device_kind
        self.is_large = is_large

    def pick[T](self, *options: T) -> T:
        return self.random.choice(options)

    def by_device[T](self, cpu: T, gpu: T) -> T:
        return cpu if self.device_kind == "cpu" else gpu

    def between(self, low: float, high: float) -> int:
        """A whole number whose logarithm is uniform."""
        return round(math.exp(self.random.uniform(math.log(low), math.log(high))))

    def size(self, low: float, high: float) -> int:
        """As in real programs, about two thirds of sizes are round, and the rest are anything."""
        drawn = self.between(low, high)
        step = self.pick(1, 8, 64)
        return drawn if drawn < 2 * step else round(drawn / step) * step

    def scale(self, low: float, high: float) -> int:
        """A size from the lower half of the range for a small row, and else from the upper."""
        middle = math.sqrt(low * high)
        return self.size(middle, high) if self.is_large else self.size(low, middle)

    def elements(self) -> int:
        low, middle, high = (2**power for power in ELEMENT_POWERS[self.device_kind])
        return self.size(middle, high) if self.is_large else self.size(low, middle)

    def count(self, item_elements: int, most: int = 2**62) -> int:
        """How many items of this size make up a row's elements."""
        return max(1, min(most, self.elements() // item_elements))

    def matrix(self, narrowest: int = 4, widest: int = 16384) -> tuple[int, int]:
        columns = self.size(narrowest, widest)
        return max(2, self.count(columns)), columns

    def science_dtype(self) -> str:
        return "float32" if self.device_kind == "webgpu" else self.pick("float32", "float64")

    def network_dtype(self) -> str:
        if self.device_kind == "cuda":
            return self.pick("bfloat16", "bfloat16", "float16", "float32")
        if self.device_kind == "cpu":
            return self.pick("float32", "float32", "float32", "bfloat16")
        return "float32"
