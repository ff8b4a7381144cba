"""Layers of neural networks, as functions and as modules."""

from numweft._core._nn import *  # noqa: F403
from numweft._module import Module as Module
from numweft.nn._layers import GELU as GELU
from numweft.nn._layers import BatchNorm1d as BatchNorm1d
from numweft.nn._layers import BatchNorm2d as BatchNorm2d
from numweft.nn._layers import BatchNorm3d as BatchNorm3d
from numweft.nn._layers import Conv1d as Conv1d
from numweft.nn._layers import Conv2d as Conv2d
from numweft.nn._layers import Conv3d as Conv3d
from numweft.nn._layers import Dropout as Dropout
from numweft.nn._layers import Embedding as Embedding
from numweft.nn._layers import Flatten as Flatten
from numweft.nn._layers import GroupNorm as GroupNorm
from numweft.nn._layers import Identity as Identity
from numweft.nn._layers import LayerNorm as LayerNorm
from numweft.nn._layers import Linear as Linear
from numweft.nn._layers import MaxPool2d as MaxPool2d
from numweft.nn._layers import Parameter as Parameter
from numweft.nn._layers import ReLU as ReLU
from numweft.nn._layers import RMSNorm as RMSNorm
from numweft.nn._layers import Sequential as Sequential
from numweft.nn._layers import SiLU as SiLU
from numweft.nn._layers import manual_seed as manual_seed
