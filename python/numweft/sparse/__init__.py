"""Sparse matrices on any device, with the names of scipy.sparse."""

from numweft._core._sparse import Array24 as Array24
from numweft._core._sparse import prune_24 as prune_24
from numweft.sparse import linalg as linalg
from numweft.sparse._arrays import coo_array as coo_array
from numweft.sparse._arrays import csc_array as csc_array
from numweft.sparse._arrays import csr_array as csr_array
from numweft.sparse._arrays import sparray as sparray
from numweft.sparse._functions import diags_array as diags_array
from numweft.sparse._functions import eye_array as eye_array
from numweft.sparse._functions import issparse as issparse
from numweft.sparse._functions import kron as kron
from numweft.sparse._functions import load_npz as load_npz
from numweft.sparse._functions import mmread as mmread
from numweft.sparse._functions import mmwrite as mmwrite
from numweft.sparse._functions import save_npz as save_npz
