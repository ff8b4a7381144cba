"""Single operations that memory bounds: maps, copies, sums and scans, on any axis."""

from functools import partial

from bench.draw import Draw
from bench.inputs import Input, column_major, describe
from bench.rows import Call, Function, Kind, Row

MAPS: dict[str, Function] = {
    "exp": lambda xp, x: xp.exp(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "sin": lambda xp, x: xp.sin(x),
    "times a number": lambda xp, x: x * 1.5,
    "comparison": lambda xp, x: x > 0.5,
}
VIEWS: dict[str, Function] = {
    "add of shifted views": lambda xp, x: x[1:, 1:] + x[:-1, :-1],
    "add of a row": lambda xp, x: x + x[0],
    "add of a column": lambda xp, x: x + x[:, :1],
}
COPIES: dict[str, Function] = {
    "transposing copy": lambda xp, x: xp.ascontiguousarray(x.mT),
    "concat of columns": lambda xp, x: xp.concat([x, x], axis=1),
    "cast to float16": lambda xp, x: xp.astype(x, xp.float16),
}
SUMS: dict[str, Function] = {
    "sum": lambda xp, x, axis: xp.sum(x, axis=axis),
    "mean": lambda xp, x, axis: xp.mean(x, axis=axis),
}
EXTREMES: dict[str, Function] = {
    "max": lambda xp, x, axis: xp.max(x, axis=axis),
    "argmax": lambda xp, x, axis: xp.argmax(x, axis=axis),
}
VARIANCE: dict[str, Function] = {"var": lambda xp, x, axis: xp.var(x, axis=axis, correction=0)}
SCANS: dict[str, Function] = {"cumsum": lambda xp, x, axis: xp.cumulative_sum(x, axis=axis)}


def of_matrix(functions: dict[str, Function], draw: Draw) -> Row:
    name, shape, dtype = draw.pick(*functions), draw.matrix(3), draw.science_dtype()
    inputs = [Input(shape, dtype)]
    # PyTorch rounds float64 to float16 by way of float32, so a few of its results are a place out.
    limit = 1e-4 if (name, dtype) == ("cast to float16", "float64") else None
    title = f"{name} {describe(dtype, shape)}"
    return Call(title, functions[name], inputs, numpy=True, error_limit=limit)


def add(is_transposed: bool, draw: Draw) -> Row:
    shape, dtype = draw.matrix(), draw.network_dtype()
    second = Input(shape, dtype, column_major) if is_transposed else Input(shape, dtype)
    name = f"add{', one transposed' * is_transposed} {describe(dtype, shape)}"
    return Call(name, lambda xp, a, b: a + b, [Input(shape, dtype), second], numpy=True)


def along_axis(functions: dict[str, Function], axis: int, draw: Draw) -> Row:
    name, dtype = draw.pick(*functions), draw.science_dtype()
    shape: tuple[int, ...] = draw.matrix(3)
    if axis == 1:
        middle, last = draw.size(3, 512), draw.size(8, 512)
        shape = (draw.count(middle * last), middle, last)
    function = functions[name]
    return Call(
        f"{name} along axis {axis} {describe(dtype, shape)}",
        lambda xp, x: function(xp, x, axis),
        [Input(shape, dtype)],
        numpy=True,
    )


def kinds(device_kind: str) -> list[Kind]:
    return [
        partial(add, False),
        partial(add, True),
        *(partial(of_matrix, functions) for functions in (MAPS, VIEWS, COPIES)),
        *(partial(along_axis, SUMS, axis) for axis in (0, 1, -1)),
        lambda draw: along_axis(EXTREMES, draw.pick(0, -1), draw),
        lambda draw: along_axis(VARIANCE, draw.pick(0, -1), draw),
        lambda draw: along_axis(SCANS, draw.pick(0, -1), draw),
    ]
