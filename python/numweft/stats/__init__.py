"""Statistics beyond those of the main namespace."""

from numweft._core._stats import *  # noqa: F403
from numweft.stats import qmc as qmc
from numweft.stats._named_results import ModeResult as ModeResult
from numweft.stats._named_results import mode as mode
