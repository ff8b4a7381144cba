"""Writes docs/support.md. The dtypes are found by calling each function with each of them."""

import collections
from pathlib import Path

import numweft as nw
from operations import CASES, DISCRETE, PUBLIC, VALUE_SHAPED
from support import numpy_dtype

import numpy as np

PAGE = Path(__file__).parents[2] / "docs/support.md"
KINDS = {
    "bool": "bool",
    "integer": "int32",
    "16-bit float": "float16",
    "float": "float32",
    "complex": "complex64",
}
HEAD = """# Support

`tests/python/support_table.py` writes this page, and finds the dtypes by calling the functions.
Every function runs on the CPU, on CUDA and on WebGPU. Some WebGPU adapters lack `float64` and
`complex128`.

## Dtypes

| Takes | Functions |
|---|---|
"""
HOST = """
## On the host

Given arrays on a GPU, these functions do a part of their work on the host. Others read at most
a few numbers, such as a size or a check.

| Function | The host's part |
|---|---|
"""
NUMPY = """
## NumPy's functions

The main namespace has [NumPy's numeric functions](numpy.md). The table of dtypes has only those
that are elementwise. These are left out:

| Subject | Functions |
|---|---|
"""
LEFT_OUT = {
    "Dates": "busday_count busday_offset datetime_as_string datetime_data is_busday isnat",
    "Text": "array2string base_repr binary_repr format_float_positional format_float_scientific "
    "fromregex mintypecode typename",
    "The `matrix` class": "asmatrix bmat",
    "Settings": "get_printoptions printoptions set_printoptions getbufsize setbufsize geterr "
    "seterr geterrcall seterrcall",
    "NumPy's own workings": "einsum_path frompyfunc nested_iters may_share_memory shares_memory "
    "info show_config show_runtime test",
}
# A profile cannot see inside an operation, so this is kept by hand.
HOST_PARTS = [
    ("linalg", "eig eigvals schur rsf2csf qz", "The QR or QZ iteration"),
    ("linalg", "sqrtm logm signm funm fractional_matrix_power", "The Schur form, and its function"),
    ("polynomial", "polyroots", "The QR iteration"),
    ("sparse.linalg", "splu spsolve spilu ichol", "Ordering and factoring"),
    ("sparse.linalg", "qr", "Ordering and factoring"),
    ("sparse.linalg", "spsolve_triangular sor", "Sorting the rows into levels"),
    ("sparse.linalg", "amg", "Choosing the aggregates, and inverting the coarsest matrix"),
    ("sparse.linalg", "eigsh eigs svds", "The small eigenproblem of each restart"),
    ("distributed", "Group", "With MPI, carrying the arrays, and adding floats"),
]


def full_name(name):
    return f"{PUBLIC[name].__name__}.{name}".removeprefix("numweft.")


def takes(case, dtype):
    try:
        with np.errstate(all="ignore"):
            case.function(
                *(nw.asarray(a.astype(numpy_dtype(dtype))) for a in case.inputs("float32"))
            )
    except TypeError:
        return False
    except (ValueError, IndexError):
        # The dtype got in, and rounding has made the values bad.
        pass
    return True


def page():
    accepted = collections.defaultdict(set)
    for case in [*CASES, *VALUE_SHAPED, *DISCRETE]:
        if case.name in PUBLIC:
            accepted[full_name(case.name)] |= {
                kind for kind, dtype in KINDS.items() if takes(case, dtype)
            }
    groups = collections.defaultdict(list)
    for name, kinds in sorted(accepted.items()):
        groups[", ".join(kind for kind in KINDS if kind in kinds)].append(name)

    def quoted(names):
        return ", ".join(f"`{name}`" for name in names)

    rows = [
        f"| {kinds} | {quoted(names)} |\n"
        for kinds, names in sorted(groups.items(), key=lambda x: -len(x[0]))
    ]
    host = [
        f"| {quoted(f'{area}.{name}' for name in names.split())} | {part} |\n"
        for area, names, part in HOST_PARTS
    ]
    absent = [f"| {subject} | {quoted(names.split())} |\n" for subject, names in LEFT_OUT.items()]
    return "".join([HEAD, *rows, HOST, *host, NUMPY, *absent])


if __name__ == "__main__":
    PAGE.write_text(page())
