"""Fourier transforms."""

from numweft._core._fft import *  # noqa: F403
