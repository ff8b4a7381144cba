"""Kernels of your own in CUDA C++, and Hopper's instructions."""

from numweft._core._cuda import *  # noqa: F403
