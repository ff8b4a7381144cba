"""GGUF files, which the gguf package writes or which are built here byte by byte."""

import io
import struct

import gguf
import numweft as nw
import pytest
from support import assert_same, normal, numpy_dtype, peak_bytes

import numpy as np

Kind = gguf.GGMLQuantizationType
FORMATS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k", "mxfp4"]
PLAIN = ["float32", "float16", "int8", "int16", "int32", "int64"]
METADATA = {
    "text": "naïve",
    "yes": True,
    "rate": 0.25,
    "below": -3,
    "words": ["a", "", "ñ"],
    "nested": [[1, 2], ["three"], [[0.5]]],
}


def blocks(seed, name, *shape):
    """Random bytes, which make no scale infinite, or so small that WebGPU flushes it to zero."""
    kind = Kind[name.upper()]
    size = gguf.quant_shape_to_byte_shape(shape, kind)
    return np.random.default_rng(seed).integers(2, 0x7B, size, "uint8"), kind


def write(path, arrays, alignment=None):
    writer = gguf.GGUFWriter(path, "test")
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in METADATA.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.add_uint64("huge", 2**64 - 1)
    for name, (array, kind) in arrays.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def text(value):
    return struct.pack("<Q", len(value)) + value


def pair(key, kind, value):
    return text(key) + struct.pack("<I", kind) + value


def described(name, sizes, kind=Kind.F32, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def file_of(pairs=(), arrays=(), version=3, counts=None):
    counts = counts or (len(arrays), len(pairs))
    header = b"GGUF" + struct.pack("<IQQ", version, *counts) + b"".join([*pairs, *arrays])
    return io.BytesIO(header + bytes(-len(header) % 32 + 128))


@pytest.fixture
def sound(tmp_path):
    arrays = {"plain": (normal(0, 2, 3), None), "low": blocks(1, "q4_0", 16, 32)}
    return write(tmp_path / "sound.gguf", arrays).read_bytes()


@pytest.mark.parametrize("alignment", [None, 256])
def test_arrays_load_as_the_gguf_package_reads_them(device, tmp_path, alignment):
    plain = {dtype: (9 * normal(0, 3, 1, 5)).astype(dtype) for dtype in PLAIN}
    halves = normal(1, 2, 3, dtype="bfloat16")
    low = {name: blocks(i, name, *[2][: i % 2], 19, 512) for i, name in enumerate(FORMATS)}
    arrays = {name: (x, None) for name, x in plain.items()} | low
    arrays |= {"bfloat16": (halves.view("uint8"), Kind.BF16), "vector": blocks(0, "q8_0", 64)}
    found = nw.load(write(tmp_path / "a.gguf", arrays, alignment), device)
    assert list(found) == list(arrays)
    for name, x in (plain | {"bfloat16": halves}).items():
        assert_same(found[name], x.astype(numpy_dtype(name)))
    assert_same(found["vector"], gguf.dequantize(*arrays["vector"]))
    for name, stored in low.items():
        assert (found[name].format, found[name].device) == (name, nw.Device(device))
        assert_same(found[name].dequantize(), gguf.dequantize(*stored))


def test_metadata_keeps_its_types_and_its_order(sound):
    file = io.BytesIO(sound)
    found = nw.load_metadata(file)
    assert repr(found) == repr({"general.architecture": "test", **METADATA, "huge": 2**64 - 1})
    assert list(nw.load(file, names=["low"])) == ["low"]


def test_a_count_that_looks_like_json_is_not_taken_for_safetensors():
    arrays = [described(str(i).encode(), [0]) for i in range(ord("{"))]
    assert len(nw.load(file_of(arrays=arrays))) == len(arrays)


def test_a_format_that_we_lack_is_named_and_can_be_left_out(tmp_path):
    arrays = {"plain": (normal(0, 3), None), "odd": blocks(0, "q2_k", 1, 256)}
    path = write(tmp_path / "a.gguf", arrays)
    with pytest.raises(ValueError, match=r'"odd" is in the format q2_k, which numweft lacks'):
        nw.load(path)
    assert_same(nw.load(path, names=["plain"])["plain"], arrays["plain"][0])


def nested(depth):
    return pair(b"deep", 9, struct.pack("<IQ", 9, 1) * (depth - 1) + struct.pack("<IQ", 0, 0))


BAD = {
    "version 1": {"version": 1},
    "big-endian": {"version": 3 << 24},
    "claims more .* 1099511627776 arrays": {"counts": (1 << 40, 0)},
    "claims more .* 18446744073709551615 keys": {"counts": (0, 2**64 - 1)},
    '"a": .* claims more .* bytes of text': {"pairs": [pair(b"a", 8, struct.pack("<Q", 1 << 62))]},
    "claims more .* values": {"pairs": [pair(b"a", 9, struct.pack("<IQ", 10, 1 << 61))]},
    "nested more than 8 deep": {"pairs": [nested(100_000)]},
    "13 is not a type": {"pairs": [pair(b"a", 13, b"")]},
    '"a" twice': {"pairs": [pair(b"a", 0, b"\0")] * 2},
    "alignment is not a power": {"pairs": [pair(b"general.alignment", 4, bytes(4))]},
    "claims more .* takes 4398046511104 bytes": {"arrays": [described(b"a", [1 << 40])]},
    "claims more .* from byte 18446": {"arrays": [described(b"a", [8], offset=2**64 - 32)]},
    "shape is wrong": {"arrays": [described(b"a", [1 << 32, 1 << 32])]},
    "claims a dimension": {"arrays": [described(b"a", [1 << 63, 0])]},
    "99 dimensions": {"arrays": [described(b"a", [1] * 99)]},
    "whole q4_0 blocks": {"arrays": [described(b"a", [16, 2], Kind.Q4_0)]},
    "not a multiple of the alignment": {"arrays": [described(b"a", [1], offset=4)]},
    '"b" overlaps "a"': {"arrays": [described(b"a", [9]), described(b"b", [1], offset=32)]},
    'named "a"': {"arrays": [described(b"a", [1]), described(b"a", [1], offset=32)]},
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_refused_before_any_allocation(words):
    def refuse():
        for read in (nw.load, nw.load_metadata):
            with pytest.raises(ValueError, match=words):
                read(file_of(**BAD[words]))

    assert peak_bytes(refuse, "cpu") == 0


def test_the_deepest_nesting_is_read():
    assert repr(nw.load_metadata(file_of([nested(8)]))["deep"]) == "[" * 8 + "]" * 8
    with pytest.raises(ValueError, match="the format number 77"):
        nw.load(file_of(arrays=[described(b"a", [1], 77)]))


def test_a_file_that_is_cut_anywhere_is_refused(sound):
    for length in range(len(sound)):
        with pytest.raises(ValueError, match=r"truncated|empty"):
            nw.load(io.BytesIO(sound[:length]))


def test_mutated_files_load_or_are_refused(sound):
    rng, outcomes = np.random.default_rng(0), {"loaded": 0, "refused": 0}
    numbers = [0, 1, 2, 8, 9, 32, 255, 2**31 - 1, 2**32 - 1, 2**32, 2**62, 2**63, 2**64 - 1]
    header = sound.index(b"low") + 40

    def read_mutants():
        for _ in range(4000):
            data = bytearray(sound)
            for at in rng.integers(4, header, rng.integers(1, 4)):
                word = struct.pack("<Q", numbers[rng.integers(len(numbers))])
                new = [word, word[:4], rng.bytes(1), b""][rng.integers(4)]
                data[at : at + (len(new) or 1)] = new
            try:
                nw.load_metadata(io.BytesIO(data))
                nw.load(io.BytesIO(data))
                outcomes["loaded"] += 1
            except ValueError:
                outcomes["refused"] += 1

    assert peak_bytes(read_mutants, "cpu") < 1 << 20
    assert min(outcomes.values()) > 200
