"""Decompositions of arrays of any rank."""

from numweft._core._linalg_tensor import *  # noqa: F403
