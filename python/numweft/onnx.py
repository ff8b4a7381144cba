"""Models that were exported as ONNX files, of opset 11 or later."""

from numweft._onnx import Model as Model
from numweft._onnx import ValueInfo as ValueInfo
from numweft._onnx import load as load
