"""What `numweft.onnx` is made of."""

import os
from collections.abc import Mapping
from typing import NamedTuple, Self

from numweft._array_like import ArrayLike
from numweft._core import Device, DType, Tensor, asarray, isdtype
from numweft._core import _onnx as native


class ValueInfo(NamedTuple):
    """An input or an output, as the file declares it.

    A size that may vary is a string, its name. The shape is None if even its length is unknown.
    """

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None


class Model:
    """A graph and its weights, which `load` gives. It is a tree whose leaves are the weights."""

    _graph: native.Graph
    _weights: dict[str, Tensor]

    def __init__(self) -> None:
        raise TypeError("a Model is made by onnx.load")

    @classmethod
    def _of(cls, graph: native.Graph, weights: dict[str, Tensor]) -> Self:
        made = object.__new__(cls)
        made._graph, made._weights = graph, weights
        return made

    @property
    def inputs(self) -> list[ValueInfo]:
        """What `run` takes."""
        return [ValueInfo(*info) for info in self._graph.inputs()]

    @property
    def outputs(self) -> list[ValueInfo]:
        """What `run` gives."""
        return [ValueInfo(*info) for info in self._graph.outputs()]

    @property
    def weights(self) -> dict[str, Tensor]:
        """The floating initializers by name, but for single numbers and those that decide a shape.

        They may be written to, or replaced by other arrays of the same shapes.
        """
        return self._weights

    @weights.setter
    def weights(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = dict(weights)

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._graph.device()

    def run(
        self, inputs: Mapping[str, ArrayLike], weights: Mapping[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Runs the graph, which is compiled for each signature of the inputs.

        Args:
            inputs: An array for each name in `inputs`. It is copied to the model's device if it is
                elsewhere. A list or a number takes the dtype that the model declares.
            weights: These are used in place of the model's own.

        Returns:
            An array for each name in `outputs`.
        """
        if not isinstance(inputs, Mapping):
            names = ", ".join(repr(info.name) for info in self.inputs)
            raise TypeError(f"run: takes a dict of {names}, not a {type(inputs).__name__}")
        arrays = {name: self._as_input(name, x) for name, x in inputs.items()}
        return self._graph.run(arrays, self._weights if weights is None else dict(weights))

    def _as_input(self, name: str, x: ArrayLike) -> Tensor:
        if isinstance(x, Tensor):
            return x
        given = asarray(x, device="cpu")
        if not isinstance(x, list | tuple | int | float):
            return given
        dtype = next((info.dtype for info in self.inputs if info.name == name), given.dtype)
        # Floats for an input of integers are left for the graph to refuse.
        loses = isdtype(given.dtype, "real floating") and not isdtype(dtype, "real floating")
        return given if loses and given.size > 0 else asarray(x, dtype=dtype, device="cpu")

    def astype(self, dtype: DType | str) -> "Model":
        """A model that computes in float16 or bfloat16 wherever the file says float32.

        Its inputs may have either dtype.
        """
        return self._of(*self._graph.astype(self._weights, dtype))

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in infos] for infos in (self.inputs, self.outputs))
        return f"Model({inputs=}, {outputs=}, device='{self.device}')"


def load(path: str | os.PathLike[str], device: Device | str | None = None) -> Model:
    """Reads an ONNX model, and any weights that it keeps in other files of its folder.

    A ValueError names all the operators that are not supported.

    Args:
        path: The .onnx file.
        device: Where the weights go, and where the model runs. None is the default device.

    Returns:
        A `Model`.
    """
    return Model._of(*native.load(path, device))
