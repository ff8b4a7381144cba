"""Nested containers of arrays, as leaves and a structure. The names and the order are JAX's.

Lists, tuples, named tuples, dicts, dataclasses, sparse and quantised arrays and modules are trees,
and None is an empty one. Anything else is a leaf.
"""

from numweft._structures import Structure as Structure
from numweft._structures import flatten as flatten
from numweft._structures import leaves as leaves
from numweft._structures import map as map
from numweft._structures import unflatten as unflatten
