"""Writes sound inputs for each fuzzer to start from, below the folder that is given."""

import gzip
import sys
from pathlib import Path

import gguf
import safetensors.numpy
import scipy.io
import scipy.sparse

import numpy as np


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
