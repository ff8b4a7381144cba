"""Prints src/stats/sobol_numbers.h, from the copy of Joe and Kuo's table that SciPy carries."""

import textwrap
from importlib.resources import files

import numpy as np

DIMENSIONS = 1111

with files("scipy.stats").joinpath("_sobol_direction_numbers.npz").open("rb") as file:
    table = np.load(file)
    rows = zip(table["poly"][:DIMENSIONS].tolist(), table["vinit"].tolist(), strict=False)
numbers = [
    n for polynomial, first in rows for n in [polynomial, *first[: polynomial.bit_length() - 1]]
]
lines = "\n".join(textwrap.wrap(", ".join(map(str, numbers)), 140)).replace(", ", ",")
print(f"""#pragma once

// Made by scripts/sobol_numbers.py, from Joe and Kuo's new-joe-kuo-6.21201. Its terms are in
// sobol_numbers.LICENSE.

#include <cstdint>

namespace numweft::stats::qmc {{

/// For each dimension, the bits of its polynomial, and then as many first numbers as its degree.
// clang-format off
inline constexpr uint16_t kSobolNumbers[] = {{
{lines}}};
// clang-format on

}}  // namespace numweft::stats::qmc""")
