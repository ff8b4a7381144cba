"""Layers of neural networks."""

from numweft._core._nn import *  # noqa: F403
