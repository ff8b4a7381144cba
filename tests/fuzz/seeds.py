"""Writes sound inputs for each fuzzer to start from, below the folder that is given."""

import collections
import gzip
import sys
from pathlib import Path

import gguf
import safetensors.numpy
import scipy.io
import scipy.sparse
from onnx.backend.test.case.node import collect_testcases

import numpy as np
import onnx


def path(target, name):
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.{target}"


matrix = np.arange(9).reshape(3, 3)
arrays = {dtype: matrix.astype(dtype) for dtype in ["bool", "int64", "float16", "complex64"]}
for name, array in {**arrays, "swapped": matrix.T.astype(">f8"), "number": np.float32(1)}.items():
    np.save(path("npy", name), array)
np.savez(path("npz", "stored"), **arrays, text=[["a", "ñ"]], label=b"csr")
np.savez_compressed(path("npz", "deflated"), **arrays)
safetensors.numpy.save_file(arrays, path("safetensors", "all"), {"note": "text"})
writer = gguf.GGUFWriter(path("gguf", "all"), "llama")
writer.add_array("nested", [["a", "b"], [1.5]])
writer.add_tensor("plain", arrays["float16"])
writer.add_tensor("blocks", np.zeros((2, 18), "uint8"), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
path("json", "index").write_text('{"metadata": {"size": 1}, "weight_map": {"a": "a.safetensors"}}')
for layout in ["csr", "coo", "dia", "bsr"]:
    with path("sparse", layout).open("wb") as file:
        scipy.sparse.save_npz(file, scipy.sparse.csr_array(matrix).asformat(layout), False)

for i, dense in enumerate(
    [matrix, (matrix + matrix.T) / 3, matrix - matrix.T, 1j * (matrix - matrix.T)]
):
    scipy.io.mmwrite(path("mtx", f"array{i}"), dense, comment="note")
    scipy.io.mmwrite(path("mtx", f"entries{i}"), scipy.sparse.coo_array(dense))
path("mtx", "gzipped").write_bytes(gzip.compress(path("mtx", "entries1").read_bytes()))
path("mtx", "fortran").write_text(
    "%%MatrixMarket matrix array real general\r\n2 1\r\n1D2\r\n1.-120"
)

for i, subscripts in enumerate(["ij,jk->ik", "ii", "...j,j...", "ab, bc, cd -> da"]):
    path("einsum", i).write_bytes(b"\x2a\x2a\x2a" + subscripts.encode())
path("cache", "entry").write_bytes(b"0123456789abcdef3\nkeykernel")

# A few cases of each ONNX operator. The inputs that may be shapes become constants.
seen = collections.Counter()
for case in collect_testcases(None):
    graph = case.model.graph
    for value, given in zip(list(graph.input), case.data_sets[0][0], strict=False):
        if isinstance(given, np.ndarray | np.generic) and given.size < 9 and given.ndim < 2:
            tensor = onnx.numpy_helper.from_array(np.asarray(given))
            graph.node.append(onnx.helper.make_node("Constant", [], [value.name], value=tensor))
            graph.input.remove(value)
    for imported in case.model.opset_import:
        imported.version = max(imported.version, 11)
    seen[graph.node[0].op_type] += 1
    if case.model.ByteSize() < 4096 and seen[graph.node[0].op_type] % 6 in (1, 2):
        for target in ["onnx", "graph"]:
            path(target, case.name).write_bytes(case.model.SerializeToString())
model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 13, "f": 1]>
    g (float[N,4] x) => (float[N,4] y) <float[4] w = {1,2,3,4},
       float two = {2}, int64[2] s = {2,4}> {
      m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
      e = Add(v, two) r = Sqrt(e) u = Div(d, r) n = Mul(u, w) t = Transpose(n) a = MatMul(n, t)
      b = Div(a, two) c = Softmax(b) o = MatMul(c, x) z = Reshape(o, s) y = f.F<k = 0.5>(z) }
    <domain: "f", opset_import: ["": 13]>
    F <k: float = 1.0> (x) => (y) { y = Elu<alpha: float = @k>(x) }""")
for target in ["onnx", "graph"]:
    path(target, "block").write_bytes(model.SerializeToString())
model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
for key, value in {"location": "input.onnx", "offset": "8", "length": "16"}.items():
    model.graph.initializer[0].external_data.add(key=key, value=value)
path("onnx", "external").write_bytes(model.SerializeToString())
