"""Special functions."""

from numweft._core._special import *  # noqa: F403
