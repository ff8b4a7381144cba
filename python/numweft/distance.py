"""Distances between points."""

from numweft._core._distance import *  # noqa: F403
