"""Kernels of your own in WGSL."""

from numweft._core._webgpu import *  # noqa: F403
