"""Tracing a Python function once, and replaying it.

A plan replays a function's work on arrays. The rest of what the function does is handled here.
Each call surveys the Python state that the function can see, by the rules in `_rules`, and that
picks the plans. While it is traced, its assignments are noted and undone (`_effects`). After each
replay they are made again, from `_recipes` that put the plan's outputs in their places.
Float arguments (`_floats`) and `x[mask]` (`_masks`) are `_stand_ins` in a trace.
The body of a loop or a branch is surveyed too (`_bodies`), and may assign nothing.
"""

from numweft._compilation import _masks as _masks
from numweft._compilation._control import cond as cond
from numweft._compilation._control import fori_loop as fori_loop
from numweft._compilation._control import scan as scan
from numweft._compilation._control import while_loop as while_loop
from numweft._compilation._functions import Graph as Graph
from numweft._compilation._functions import capture as capture
from numweft._compilation._functions import compile as compile
