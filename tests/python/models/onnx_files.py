"""Small ONNX files, written in ONNX's own text syntax."""

import numweft as nw
import onnxruntime
from support import assert_close

import onnx
from onnx import numpy_helper


def parse(text, opset=18, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def write(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def assert_agrees(model, path, inputs, tolerance=1e-5):
    """Our model gives what ONNX Runtime gives for the file, when it is traced and when replayed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(path, options).run(None, inputs)
    for _ in range(2):
        for found, wanted in zip(model.run(inputs).values(), expected, strict=True):
            assert found.dtype.name == wanted.dtype.name
            assert_close(found, wanted, tolerance, tolerance)


def kernels_of(model, inputs):
    with nw.profile() as profile:
        model.run(inputs)
    return [row.name for row in profile.rows() for _ in range(row.calls)]
