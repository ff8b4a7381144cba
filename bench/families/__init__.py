"""The families of work. Each module lists its kinds of row, and a seed draws the rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench.draw import Draw
from bench.families import (
    attention,
    calls,
    conv,
    data,
    fft,
    layers,
    linalg,
    models,
    products,
    programs,
    sparse,
    streaming,
)
from bench.rows import Row

FAMILIES = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        products,
        streaming,
        calls,
        programs,
        conv,
        layers,
        attention,
        linalg,
        fft,
        data,
        sparse,
        models,
    )
}


@dataclass(frozen=True)
class Ticket:
    """Enough to draw a row again, in this process or in another."""

    family: str
    kind: int
    turn: int
    seed: int
    device_kind: str

    def row(self) -> Row:
        # Small and large rows alternate, so that no seed gives a family only one sort.
        is_large = (self.kind + self.turn + self.seed) % 2 == 0
        seed = f"{self.seed} {self.family} {self.kind} {self.turn}"
        kind = FAMILIES[self.family].kinds(self.device_kind)[self.kind]
        return kind(Draw(seed, self.device_kind, is_large))


def tickets(seed: int, device_kind: str, draws: int) -> Iterator[Ticket]:
    for family, module in FAMILIES.items():
        for kind in range(len(module.kinds(device_kind))):
            # A model has its own sizes, so a second draw would repeat it.
            for turn in range(1 if module is models else draws):
                yield Ticket(family, kind, turn, seed, device_kind)
