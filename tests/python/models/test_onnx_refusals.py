"""Files and inputs that are refused, and weights in other files."""

import numweft as nw
import pytest
from onnx_files import parse, write
from support import assert_same, normal

import numpy as np
import onnx
from onnx import TensorProto, helper

WEIGHT = normal(0, 40, 30)


def product():
    return parse("g (float[batch,40] x) => (float[batch,30] y) { y = MatMul(x, w) }", w=WEIGHT)


def refuse(model, folder, message, kind=ValueError):
    nw.empty_cache("cpu")
    before = nw.memory_stats("cpu").allocated_bytes
    with pytest.raises(kind, match=message):
        nw.onnx.load(write(model, folder), "cpu")
    assert nw.memory_stats("cpu").peak_bytes - before < WEIGHT.nbytes


def test_all_missing_operators_are_named_at_once(tmp_path):
    text = """g (float[1] x, bool c) => (float[1] y) { a = StringSplit(x) b = local.F(a)
      y = If(c) <then_branch = p () => (float[1] t) { t = com.microsoft.Attention(b) },
                 else_branch = q () => (float[1] e) { e = Relu(b) }> }
      <domain: "local", opset_import: ["": 18]> F (x) => (y) { y = Unheard(x) }"""
    refuse(parse(text), tmp_path, 'lacks: "StringSplit", "Unheard", "com.microsoft.Attention"$')


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Mul(x, w) }", w=WEIGHT[0, :1])
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cut\.onnx.*cut short"):
            nw.onnx.load(tmp_path / "cut.onnx")
    with pytest.raises(FileNotFoundError):
        nw.onnx.load(tmp_path / "absent.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Mul(a, w)", "has a cycle"),
        ("y = Add(y, w)", "has a cycle"),
        ("y = Add(z, w)", '"z", which nothing defines'),
        ("y = Neg(w) y = Abs(x)", '"y" twice'),
    ],
)
def test_graphs_that_make_no_sense(tmp_path, nodes, message):
    refuse(parse(f"g (float[1] x) => (float[1] y) {{ {nodes} }}", w=WEIGHT), tmp_path, message)


def test_nodes_may_come_in_any_order(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(a) a = Abs(x) }")
    assert nw.onnx.load(write(model, tmp_path)).run({"x": [-2]})["y"].tolist() == [-2]


@pytest.mark.parametrize("shape", [(40, 31), (1 << 20, 1 << 20), (1 << 62, 4), (-40, -30)])
def test_sizes_that_disagree_with_the_data(tmp_path, shape):
    model = product()
    model.graph.initializer.append(model.graph.initializer[0])
    model.graph.initializer[1].name = "last"
    model.graph.initializer[1].dims[:] = shape
    refuse(model, tmp_path, 'tensor "last"')


def test_unsupported_opsets_and_types(tmp_path):
    for opset in [10, 30]:
        refuse(parse("g (float x) => (float y) { y = Neg(x) }", opset), tmp_path, f"opset {opset}")
    refuse(parse("g (string x) => (string y) { y = Identity(x) }"), tmp_path, "STRING", TypeError)
    text = "g (seq(float) x) => (int64 y) { y = SequenceLength(x) }"
    refuse(parse(text), tmp_path, '"x" is not an array', TypeError)


@pytest.mark.parametrize("depth", [24, 25, 31])
def test_nesting_has_a_limit(tmp_path, depth):
    model = parse("g (float x, bool c) => (float y) { y = Neg(x) }")
    graph = model.graph
    for level in range(depth):
        graph.node[0].CopyFrom(helper.make_node("If", ["c"], [graph.output[0].name]))
        result = helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, None)
        inner = helper.make_graph(
            [helper.make_node("Neg", ["x"], [result.name])], "b", [], [result]
        )
        graph.node[0].attribute.append(helper.make_attribute("then_branch", inner))
        graph = graph.node[0].attribute[0].g
    if depth > 24:
        refuse(model, tmp_path, "more than 24 deep")
    else:
        assert nw.onnx.load(write(model, tmp_path)).run({"x": 2, "c": True})["y"].item() == -2


def test_functions_may_not_recur_or_multiply_without_bound(tmp_path):
    main = "g (float x) => (float y) { y = local.F0(x) }"
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    refuse(parse(f"{main} {header} F0 (x) => (y) {{ y = local.F0(x) }}"), tmp_path, "24 deep")
    calls = "{0} F{1} (x) => (y) {{ a = local.F{2}(x) b = local.F{2}(a) y = local.F{2}(b) }}"
    functions = " ".join(calls.format(header, i, i + 1) for i in range(20))
    text = f"{main} {functions} {header} F20 (x) => (y) {{ y = Neg(x) }}"
    refuse(parse(text), tmp_path, "more than 1000000 nodes")


def with_external_weight(**entries):
    model = product()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    return model


def test_external_weights(device, tmp_path):
    onnx.save(product(), tmp_path / "a.onnx", save_as_external_data=True, location="a.data")
    assert_same(nw.onnx.load(tmp_path / "a.onnx", device).weights["w"], WEIGHT)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/b.data").write_bytes(b"123" + WEIGHT.tobytes())
    path = write(with_external_weight(location="inner/b.data", offset=3), tmp_path)
    assert_same(nw.onnx.load(path, device).weights["w"], WEIGHT)
    # A download cache links both files into one other folder.
    (tmp_path / "snapshot").mkdir()
    for name in ["a.onnx", "a.data"]:
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / name)
    assert_same(nw.onnx.load(tmp_path / "snapshot/a.onnx", device).weights["w"], WEIGHT)


def test_external_weights_must_be_whole_and_in_the_models_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside.data"
    folder.mkdir()
    for path in [outside, folder / "w.data"]:
        path.write_bytes(WEIGHT.tobytes())
    (folder / "link.data").symlink_to(outside)
    for location in ["../outside.data", "a/../../outside.data", outside, "link.data", ""]:
        refuse(with_external_weight(location=location), folder, "leaves the model's folder")
    refuse(with_external_weight(location="w.data", offset=1), folder, "is cut short")
    refuse(with_external_weight(location="w.data", offset=-1), folder, "the offset")
    refuse(with_external_weight(location="w.data", length=8), folder, "takes 4800 bytes")
    refuse(with_external_weight(location="absent.data"), folder, "absent.data", FileNotFoundError)


def test_a_wrong_input_is_named_beside_what_the_model_takes(tmp_path):
    model = nw.onnx.load(write(product(), tmp_path))
    assert model.inputs == [("x", nw.float32, ("batch", 40))]
    x = normal(1, 2, 40)
    for inputs, kind, message in [
        ({}, ValueError, '"x" is missing'),
        ({"x": x, "z": x}, ValueError, 'no input "z"'),
        ({"x": x[:, :39]}, ValueError, r'"x" has shape \(2, 39\)'),
        ({"x": x[0]}, ValueError, r'"x" has shape \(40,\)'),
        ({"x": x.astype(np.float64)}, TypeError, '"x" is float64'),
    ]:
        with pytest.raises(kind, match=rf"{message}.*takes x: float32 \[batch, 40\]"):
            model.run(inputs)
    with pytest.raises(TypeError, match="a dict of 'x'"):
        model.run(x)
    weight = model.weights["w"]
    for weights, message in [
        ({}, "missing"),
        ({"w": weight.T}, "shape"),
        ({"w": weight, "v": weight}, 'no weight "v"'),
    ]:
        with pytest.raises(ValueError, match=message):
            model.run({"x": x}, weights)


def test_an_error_while_running_names_the_node(device, tmp_path):
    model = parse(
        "g (float[N] x, int64[1] i) => (float[1] y) { a = Add(x, w) y = Gather(a, i) }", w=WEIGHT[0]
    )
    model.graph.node[0].name = "sum"
    loaded = nw.onnx.load(write(model, tmp_path), device)
    with pytest.raises(ValueError, match=r'in the Add "sum".*\(3,\)'):
        loaded.run({"x": [1, 2, 3], "i": [0]})
    with pytest.raises(IndexError):
        loaded.run({"x": [1], "i": [30]})["y"].tolist()
    assert loaded.run({"x": [0], "i": [2]})["y"].item() == WEIGHT[0, 2]
