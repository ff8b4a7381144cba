"""Tiny arrays, where the cost of the call is all that there is."""

from functools import partial

from bench.draw import Draw
from bench.inputs import Input, describe
from bench.rows import Call, Function, Kind, Row

CALLS: dict[str, Function] = {
    "a + b": lambda xp, a, b: a + b,
    "a * 2 + b": lambda xp, a, b: a * 2 + b,
    "a @ b": lambda xp, a, b: a @ b,
    "a[1:, 2]": lambda xp, a, b: a[1:, 2],
    "a[3, 2] * b[1]": lambda xp, a, b: a[3, 2] * b[1],
    "a.sum()": lambda xp, a, b: a.sum(),
    "concat": lambda xp, a, b: xp.concat([a, b]),
    "compiled tanh(a * 2 + b)": lambda xp, a, b: xp.tanh(a * 2 + b),
}


def call(name: str, draw: Draw) -> Row:
    shape, dtype = (draw.between(4, 16),) * 2, draw.science_dtype()
    return Call(
        f"{name} {describe(dtype, shape)}",
        CALLS[name],
        [Input(shape, dtype)] * 2,
        numpy=True,
        compiled=name.startswith("compiled"),
        rotates_inputs=False,
        # A graph would leave out the very cost that is measured.
        graph_microseconds=0,
    )


def kinds(device_kind: str) -> list[Kind]:
    return [partial(call, name) for name in CALLS]
