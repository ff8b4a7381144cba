"""The node tests of the `onnx` package, on every device."""

import functools
import random
import re
import warnings
from pathlib import Path

import numweft as nw
import pytest
from onnx.backend.test.case.node import collect_testcases

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PAGE = Path(__file__).parents[3] / "docs/models/onnx.md"
TEXT_OPERATORS = {"ImageDecoder", "TfIdfVectorizer"}
OUR_TYPES = {
    getattr(TensorProto, name)
    for name in [
        *["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"],
        *["FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"],
        *["COMPLEX64", "COMPLEX128"],
    ]
}
# Compiling a kernel takes a GPU longer than all else here, so without --large it gets a sample.
SAMPLE = 150
GROUPS = 8


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def types_in(model):
    """A sequence or an optional among the model's inputs and outputs has the type 0."""
    types = {
        value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]
    }
    for graph in graphs_in(model.graph):
        types |= {tensor.data_type for tensor in graph.initializer}
        for attribute in [each for node in graph.node for each in node.attribute]:
            types |= {attribute.t.data_type} if attribute.HasField("t") else set()
            types |= {attribute.i} if attribute.name in ("to", "softmax_precision") else set()
    return types


def is_in_scope(model):
    """It also raises the opset of a case to 11, if its operators have not changed by then."""
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    if any(node.domain or node.op_type in TEXT_OPERATORS for node in nodes):
        return False
    (imported,) = [entry for entry in model.opset_import if not entry.domain]
    if imported.version < 11:
        names = {node.op_type for node in nodes} - {"Scatter", "Upsample"}
        if any(onnx.defs.get_schema(name, 11).since_version > imported.version for name in names):
            return False
        imported.version = 11
    return types_in(model) <= OUR_TYPES


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        np.random.seed(0)
        found = collect_testcases(None)
    return sorted((case for case in found if is_in_scope(case.model)), key=lambda case: case.name)


def cases_for(device):
    has_doubles = nw.holds_dtype(device, "float64")
    doubles = {TensorProto.DOUBLE, TensorProto.COMPLEX128}
    return [case for case in cases() if has_doubles or not types_in(case.model) & doubles]


def to_numpy(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, device, path, as_constants=False):
    for given, wanted in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        inputs = {info.name: to_numpy(x) for info, x in zip(model.graph.input, given, strict=False)}
        if as_constants:
            for name, x in inputs.items():
                value = numpy_helper.from_array(x)
                model.graph.node.append(helper.make_node("Constant", [], [name], value=value))
            inputs = {}
            del model.graph.input[:]
        path.write_bytes(model.SerializeToString())
        outputs = nw.onnx.load(path, device).run(inputs)
        for found, expected in zip(outputs.values(), map(to_numpy, wanted), strict=True):
            assert (found.dtype.name, found.shape) == (expected.dtype.name, expected.shape)
            if not nw.isdtype(found.dtype, ("real floating", "complex floating")):
                np.testing.assert_array_equal(found.numpy(), expected)
                continue
            # These are the tolerances of ONNX's own runner.
            rtol = max(case.rtol, 2**-6) if found.dtype == nw.bfloat16 else case.rtol
            found, expected = (
                x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
                for x in (found.numpy(), expected)
            )
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=case.atol)


def failures_among(chosen, device, folder, as_constants=False):
    failures = {}
    for case in chosen:
        try:
            check(case, device, folder / "case.onnx", as_constants)
        except (AssertionError, ValueError, TypeError, IndexError) as error:
            failures[case.name.removeprefix("test_")] = " ".join(str(error).split())[:400]
    return failures


def is_listed(name):
    """Whether the manual lists the case among those that fail. There, `*` stands for any text."""
    section = PAGE.read_text().split("## ONNX's own tests")[1].split("\n## ")[0]
    patterns = re.findall(r"`([\w*]+)`", "".join(re.findall(r"^\| `[^|]*", section, re.MULTILINE)))
    return any(re.fullmatch(pattern.replace("*", ".*"), name) for pattern in patterns)


def assert_only_listed_cases_fail(failures):
    assert {name: why for name, why in failures.items() if not is_listed(name)} == {}


@pytest.mark.parametrize("as_constants", [False, True], ids=["inputs", "constants"])
def test_node_tests_on_the_cpu(tmp_path, as_constants):
    failures = failures_among(cases(), "cpu", tmp_path, as_constants)
    assert_only_listed_cases_fail(failures)
    assert len(cases()) > 1500
    assert len(failures) < 0.05 * len(cases())


def test_a_sample_of_the_node_tests(gpu, tmp_path):
    chosen = random.Random(0).sample(cases_for(gpu), SAMPLE)
    assert_only_listed_cases_fail(failures_among(chosen, gpu, tmp_path))


@pytest.mark.large
@pytest.mark.parametrize("group", range(GROUPS))
def test_all_node_tests(gpu, tmp_path, group):
    chosen = cases_for(gpu)
    chosen = chosen[len(chosen) * group // GROUPS : len(chosen) * (group + 1) // GROUPS]
    assert_only_listed_cases_fail(failures_among(chosen, gpu, tmp_path))
