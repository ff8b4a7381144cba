"""Random numbers that are the same on every device."""

from numweft._core._random import *  # noqa: F403
