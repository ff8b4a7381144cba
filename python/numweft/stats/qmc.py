"""Quasi-random points."""

from numweft._core._qmc import *  # noqa: F403
