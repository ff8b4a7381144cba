"""Polynomials, as their coefficients from the power 0 on."""

from numweft._core._polynomial import *  # noqa: F403
