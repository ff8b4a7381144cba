"""Writes ONNX models for the fuzzer to start from: python onnx_seeds.py FOLDER [VARIANTS]

Changing bytes seldom leaves a file that parses. So beside sound models there are variants of them,
with odd attributes, shapes and constants.
"""

import collections
import random
import sys
import warnings
from pathlib import Path

from onnx.backend.test.case.node import collect_testcases

import numpy as np
import onnx
from onnx import helper, numpy_helper

RANDOM = random.Random(0)
NUMBERS = [-(2**63), -(2**31), -5, -2, -1, 0, 0, 1, 2, 3, 7, 40, 2**30, 2**31, 2**62, 2**63 - 1]


def write(model, name):
    for target in ["onnx", "graph"]:
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(model.SerializeToString())


def sound_models():
    """A few of the node tests of each operator. The inputs that may be shapes become constants."""
    warnings.simplefilter("ignore")
    seen = collections.Counter()
    for case in collect_testcases(None):
        graph = case.model.graph
        seen[kind := graph.node[0].op_type] += 1
        for value, given in zip(list(graph.input), case.data_sets[0][0], strict=False):
            if isinstance(given, np.ndarray | np.generic) and given.size < 9 and given.ndim < 2:
                tensor = numpy_helper.from_array(np.asarray(given))
                graph.node.append(helper.make_node("Constant", [], [value.name], value=tensor))
                graph.input.remove(value)
        for imported in case.model.opset_import:
            imported.version = max(imported.version, 11)
        if case.model.ByteSize() < 4096 and (seen[kind] < 4 or seen[kind] % 6 == 0):
            yield case.name, case.model


def change_list(numbers, choices):
    position = RANDOM.randint(0, len(numbers))
    count = RANDOM.choice([0, 1, 1, 1, len(numbers)])
    numbers[position : position + count] = RANDOM.choices(choices, k=RANDOM.choice([0, 1, 1, 1]))
    return numbers


def change(graph):
    node = RANDOM.choice([graph.node[0], RANDOM.choice(graph.node)])
    what = RANDOM.randrange(5)
    if node.op_type == "Constant" and node.attribute[0].t.data_type in (1, 6, 7):
        old = numpy_helper.to_array(node.attribute[0].t)
        new = np.array(change_list(old.ravel().tolist(), NUMBERS)).astype(old.dtype)
        new = new.reshape(old.shape) if new.size == old.size else new
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(new))
    elif what < 2 and graph.input:
        shape = RANDOM.choice(graph.input).type.tensor_type.shape
        sizes = change_list([size.dim_value for size in shape.dim], [0, 0, 1, 2, 5])
        del shape.dim[:]
        for size in sizes:
            shape.dim.add(dim_value=size)
    elif what == 2:
        node.input[:] = change_list(list(node.input), ["", *node.input])
    elif not node.domain and (rules := onnx.defs.get_schema(node.op_type).attributes):
        rule = RANDOM.choice(list(rules.values()))
        given = next((each for each in node.attribute if each.name == rule.name), None)
        given = given or node.attribute.add(name=rule.name, type=int(rule.type))
        given.i = given.f = RANDOM.choice(NUMBERS)
        given.ints[:] = change_list(list(given.ints) or [1, 1], NUMBERS)


models = dict(sound_models())
models["block"] = block = (
    onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 13, "f": 1]>
    g (float[N,4] x) => (float[N,4] y) <float[4] w = {1,2,3,4},
       float two = {2}, int64[2] s = {2,4}> {
      m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
      e = Add(v, two) r = Sqrt(e) u = Div(d, r) n = Mul(u, w) t = Transpose(n) a = MatMul(n, t)
      b = Div(a, two) c = Softmax(b) o = MatMul(c, x) z = Reshape(o, s) y = f.F<k = 0.5>(z) }
    <domain: "f", opset_import: ["": 13]>
    F <k: float = 1.0> (x) => (y) { y = Elu<alpha: float = @k>(x) }""")
)
for name, model in models.items():
    write(model, name)
    for number in range(int(sys.argv[2]) if len(sys.argv) > 2 else 5):
        variant = onnx.ModelProto.FromString(model.SerializeToString())
        for _ in range(RANDOM.choice([1, 1, 2, 3])):
            change(variant.graph)
        write(variant, f"{name}_{number}")
block.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
for key, value in {"location": "input.onnx", "offset": "8", "length": "16"}.items():
    block.graph.initializer[0].external_data.add(key=key, value=value)
write(block, "external")
