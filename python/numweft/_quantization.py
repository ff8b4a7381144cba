"""Low-bit weights."""

from collections.abc import Callable
from typing import Any, Self, cast

from numweft._array_like import ArrayLike
from numweft._core import Device, DType, Tensor, float32
from numweft._core import _quantization as native

# The format, the rows of an untransposed matrix, the dtype, and whether it is transposed.
type _BlockLayout = tuple[str, int, DType, bool]


class QuantizedTensor:
    """A matrix, or a stack of matrices, whose rows are cut into quantised blocks.

    `quantize` and `from_blocks` make one, and it cannot be changed. `nn.linear` and `nn.embedding`
    take it as the weight, and `@` and `grouped_matmul` as the right operand.
    """

    _words: Tensor
    _block_layout: _BlockLayout
    # The operators of arrays then leave `x @ weights` to this class.
    __array_ufunc__ = None

    def __init__(self) -> None:
        raise TypeError("a QuantizedTensor is made by quantize or QuantizedTensor.from_blocks")

    @classmethod
    def _of(cls, words: Tensor, layout: _BlockLayout) -> Self:
        made = object.__new__(cls)
        made._words, made._block_layout = words, layout
        return made

    def _with_words(self, words: Tensor) -> Self:
        return self._of(words, self._block_layout)

    @staticmethod
    def from_blocks(
        blocks: ArrayLike, format: str, *, dtype: DType | str = float32
    ) -> "QuantizedTensor":
        """From GGUF's bytes: uint8 of shape [..., rows, bytes of a row]."""
        return cast("QuantizedTensor", native.from_blocks(blocks, format, dtype))

    def to_blocks(self) -> Tensor:
        """The bytes that `from_blocks` takes."""
        return native.to_blocks(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array that it stands for."""
        return native.shape(self)

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return self._words.ndim

    @property
    def format(self) -> str:
        """GGUF's name for its blocks, such as "q4_0"."""
        return self._block_layout[0]

    @property
    def dtype(self) -> DType:
        """The dtype in which `dequantize` and `nn.embedding` give its values."""
        return self._block_layout[2]

    @property
    def device(self) -> Device:
        """Where it is."""
        return self._words.device

    @property
    def nbytes(self) -> int:
        """The memory that it takes. Each matrix is padded to a multiple of 16 rows."""
        return self._words.nbytes

    @property
    def mT(self) -> Self:
        """The same blocks, standing for the transposed matrices."""
        format, rows, dtype, is_transposed = self._block_layout
        return self._of(self._words, (format, rows, dtype, not is_transposed))

    @property
    def T(self) -> Self:
        """`mT`, for one matrix."""
        if self.ndim != 2:
            raise ValueError(f"T: takes a matrix, not shape {self.shape}; use mT")
        return self.mT

    def dequantize(self, dtype: DType | str | None = None) -> Tensor:
        """The array that it stands for. In float32 every value is exact."""
        return native.dequantize(self, dtype)

    def astype(self, dtype: DType | str) -> "QuantizedTensor":
        """The same blocks, standing for another dtype. Nothing is copied."""
        return cast("QuantizedTensor", native.astype(self, dtype))

    def to_device(self, device: Device | str) -> Self:
        """The same weights on a device."""
        return self._with_words(self._words.to_device(device))

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return native.matmul(other, self)

    def __array__(self, *args: object, **options: object) -> None:
        raise TypeError("this takes an array, not a QuantizedTensor; call its dequantize()")

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor(shape={self.shape}, format={self.format!r}, dtype={self.dtype}, "
            f"device='{self.device}')"
        )

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # GGUF's order of bytes will stay, and that of the words may not.
        format, _, dtype, is_transposed = self._block_layout
        blocks = (self.mT if is_transposed else self).to_blocks()
        return QuantizedTensor._unpickled, (blocks, format, dtype, is_transposed)

    @staticmethod
    def _unpickled(
        blocks: Tensor, format: str, dtype: DType, is_transposed: bool
    ) -> "QuantizedTensor":
        made = QuantizedTensor.from_blocks(blocks, format, dtype=dtype)
        return made.mT if is_transposed else made


def quantize(w: ArrayLike, format: str) -> QuantizedTensor:
    """Weights in fewer bits, which products decode as they load them.

    Args:
        w: A matrix of finite real floats, or a stack of them. Blocks run along its last axis,
            whose length is a multiple of 32, or of 256 for the formats that end in "_k".
        format: "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k" or "mxfp4", as in
            GGUF.

    Returns:
        A `QuantizedTensor` with the shape, the dtype and the device of `w`.

    Example:
        >>> weight = nw.quantize(nw.ones((16, 64)), "q4_0")
        >>> weight.nbytes
        576
        >>> nw.nn.linear(nw.ones((3, 64)), weight).shape
        (3, 16)
    """
    return cast("QuantizedTensor", native.quantize(w, format))
