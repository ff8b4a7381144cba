"""Arrays with NumPy's semantics, and fast matrix products on CPUs and NVIDIA GPUs."""

from numweft import nn as nn
from numweft import random as random
from numweft._core import *  # noqa: F403
from numweft._core import __version__ as __version__
from numweft._core import bool_

bool = bool_
