"""Dense linear algebra. The last two axes are a matrix, and those before them a stack of such."""

from numweft._core import matmul as matmul
from numweft._core import matrix_transpose as matrix_transpose
from numweft._core import tensordot as tensordot
from numweft._core import vecdot as vecdot
from numweft._core._linalg import *  # noqa: F403
from numweft.linalg import tensor as tensor
from numweft.linalg._named_results import EigResult as EigResult
from numweft.linalg._named_results import QRResult as QRResult
from numweft.linalg._named_results import SlogdetResult as SlogdetResult
from numweft.linalg._named_results import SVDResult as SVDResult
from numweft.linalg._named_results import eig as eig
from numweft.linalg._named_results import eigh as eigh
from numweft.linalg._named_results import lu as lu
from numweft.linalg._named_results import qr as qr
from numweft.linalg._named_results import slogdet as slogdet
from numweft.linalg._named_results import svd as svd
