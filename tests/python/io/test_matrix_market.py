import gzip
import io

import numweft as nw
import pytest
import scipy.io
import scipy.sparse as sp
from numweft import sparse
from sparse_matrices import assert_matches, poisson
from support import assert_same, normal, whole

import numpy as np

HEADER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = HEADER + "2 3 3\n1 1 1.5\n2 3 -250\n1 2 1e-120\n"
KINDS = [
    (field, symmetry)
    for field in ["real", "integer", "complex", "pattern"]
    for symmetry in ["general", "symmetric", "skew-symmetric", "hermitian"]
    if (symmetry != "hermitian" or field == "complex")
    and (field, symmetry) != ("pattern", "skew-symmetric")
]


def dense_of(x):
    return np.asarray(x.toarray() if hasattr(x, "toarray") else x)


def read(tmp_path, content):
    path = tmp_path / "a.mtx"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return sparse.mmread(path)


@pytest.mark.parametrize(("field", "symmetry"), KINDS)
def test_both_ways_with_scipy(tmp_path, field, symmetry):
    dtype = {"integer": "int64", "complex": "complex128"}.get(field, "float64")
    a = (100 * normal(0, 7, 7, dtype="complex128" if field == "complex" else "float64")).astype(
        dtype
    )
    a = a * whole(1, 7, 7, dtype="bool")
    a = {
        "general": a[:5],
        "symmetric": a + a.T,
        "skew-symmetric": a - a.T,
        "hermitian": a + a.conj().T,
    }[symmetry]
    a = (a != 0).astype(dtype) if field == "pattern" else a
    for matrix in [sp.coo_array(a)] + [a] * (field != "pattern"):
        scipy.io.mmwrite(
            tmp_path / "theirs.mtx", matrix, field=field, symmetry=symmetry, precision=17
        )
        found = sparse.mmread(tmp_path / "theirs.mtx")
        assert sparse.issparse(found) == sp.issparse(matrix)
        assert_same(dense_of(found), a)
        for name in ["ours.mtx", "ours.mtx.gz"]:
            sparse.mmwrite(tmp_path / name, found, field=field, symmetry=symmetry)
            assert_same(dense_of(scipy.io.mmread(tmp_path / name, spmatrix=False)), a)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", " \t"),
        CLEAN.replace("\n", "  \n\n % remark\n\t\n  "),
        "\ufeff" + CLEAN,
        "\n" + CLEAN.rstrip(),
        CLEAN[1:].replace("real", "double"),
        CLEAN.replace("1.5", "+.15D+01").replace("-250", "-2.5q2").replace("1e-120", "1.0-120"),
        CLEAN.replace("2 3 3", "2 3 5") + "1 1 0\n2 2 1e-400 % nothing\n",
        gzip.compress(CLEAN.encode()),
        gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()) + b"\0\0",
    ],
    ids=range(13),
)
def test_files_as_they_come(tmp_path, content):
    assert_same(read(tmp_path, content).toarray(), np.array([[1.5, 1e-120, 0], [0, 0, -250]]))


def test_a_large_gzipped_file_onto_a_device(tmp_path, device):
    matrix = poisson(60)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix, symmetry="general")
    with gzip.open(tmp_path / "named.gz", "wb") as file:
        file.write((tmp_path / "a.mtx").read_bytes().replace(b"\n", b"\r\n"))
    found = sparse.mmread(tmp_path / "named.gz", dtype="float32", device=device)
    assert (found.device, found.dtype) == (device, nw.float32)
    assert (found.to_scipy() != matrix).nnz == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("1 1 1\n", "line 1: .* does not start with %%MatrixMarket"),
        (HEADER.replace("real", "quaternion"), "line 1: unknown field"),
        (HEADER, "ends before the line of sizes"),
        (HEADER + "2 2\n", "line 2: the count of entries is missing"),
        (
            HEADER + "2 2 2000000000\n1 1 1\n",
            "ends after 1 entries, but line 2 promises 2000000000",
        ),
        (HEADER + "2 99999999999 0\n", "line 2: .* too large"),
        (CLEAN + "1 1 1\n", "line 6: this is one more entry than the 3"),
        (CLEAN.replace("1 1 1.5", "0 1 1.5"), r"line 3: \(0, 1\) is outside"),
        (CLEAN.replace("1.5", "1,5"), "line 3: the value is .1,5., which is not a number"),
        (CLEAN.replace("1.5", "1e999"), "line 3: .* too large for float64"),
        (CLEAN.replace("1.5", "1 5"), "line 3: .* more than the header allows"),
        (CLEAN.replace("real", "integer"), "line 3: .* not a 64-bit integer"),
        (CLEAN.replace("general", "symmetric"), "line 2: .* cannot have a symmetry"),
        (
            HEADER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n",
            "line 4: .* one triangle",
        ),
        (gzip.compress(CLEAN.encode()) + b"more", "gzip data is damaged"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "damaged: incorrect data check"),
        (gzip.compress(b"%" * 10**7), "line 1 is longer than"),
        (CLEAN.encode("utf-16"), "UTF-16"),
    ],
    ids=range(20),
)
def test_bad_files_are_refused_with_the_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"mmread: .*a.mtx.*{message}"):
        read(tmp_path, content)


def test_the_diagonal_of_a_skew_symmetric_file_is_kept_as_in_scipy(tmp_path):
    found = read(tmp_path, HEADER.replace("general", "skew-symmetric") + "3 3 2\n2 2 7\n3 1 -2\n")
    assert_same(found.toarray(), scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False).toarray())


def test_a_large_file_is_gzipped_whole(tmp_path):
    a = normal(0, 300, 100, dtype="float64")
    sparse.mmwrite(plain := io.BytesIO(), a)
    sparse.mmwrite(tmp_path / "a.mtx.gz", a)
    packed = (tmp_path / "a.mtx.gz").read_bytes()
    assert gzip.decompress(packed) == plain.getvalue()
    for content in [packed, plain.getvalue()]:
        assert_same(sparse.mmread(io.BytesIO(content)), a)


def test_a_comment_stays_a_comment(tmp_path):
    sparse.mmwrite(tmp_path / "a", poisson(2), "one\n9 9 9\r1 1 1\n" + "x" * 2**21)
    assert_matches(sparse.mmread(tmp_path / "a"), poisson(2))


def test_a_write_that_would_lose_something_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    for matrix, options in [
        (sp.csr_array([[1, 2], [0, 1]]), {"symmetry": "symmetric"}),
        (np.array([[1, 2], [-2, 0]]), {"symmetry": "skew-symmetric"}),
        (np.array([[1.5]]), {"field": "integer"}),
        (np.array([[np.nan]]), {"field": "integer"}),
        (np.array([[1j]]), {"field": "real"}),
        (np.array([[2**63]], "uint64"), {}),
    ]:
        with pytest.raises(ValueError, match="mmwrite"):
            sparse.mmwrite(tmp_path / "a", matrix, **options)
    assert (tmp_path / "a").read_text() == "old"
