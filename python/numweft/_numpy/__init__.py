"""NumPy's names that the array API standard lacks. The main namespace takes them all."""

from numweft import _core
from numweft._core import _special
from numweft._numpy._creation import array as array
from numweft._numpy._creation import asanyarray as asanyarray
from numweft._numpy._creation import asarray_chkfinite as asarray_chkfinite
from numweft._numpy._creation import asfortranarray as asfortranarray
from numweft._numpy._creation import bartlett as bartlett
from numweft._numpy._creation import blackman as blackman
from numweft._numpy._creation import c_ as c_
from numweft._numpy._creation import copy as copy
from numweft._numpy._creation import frombuffer as frombuffer
from numweft._numpy._creation import fromfile as fromfile
from numweft._numpy._creation import fromfunction as fromfunction
from numweft._numpy._creation import fromiter as fromiter
from numweft._numpy._creation import fromstring as fromstring
from numweft._numpy._creation import genfromtxt as genfromtxt
from numweft._numpy._creation import geomspace as geomspace
from numweft._numpy._creation import hamming as hamming
from numweft._numpy._creation import hanning as hanning
from numweft._numpy._creation import identity as identity
from numweft._numpy._creation import index_exp as index_exp
from numweft._numpy._creation import indices as indices
from numweft._numpy._creation import ix_ as ix_
from numweft._numpy._creation import kaiser as kaiser
from numweft._numpy._creation import loadtxt as loadtxt
from numweft._numpy._creation import logspace as logspace
from numweft._numpy._creation import mgrid as mgrid
from numweft._numpy._creation import ogrid as ogrid
from numweft._numpy._creation import r_ as r_
from numweft._numpy._creation import require as require
from numweft._numpy._creation import s_ as s_
from numweft._numpy._creation import savetxt as savetxt
from numweft._numpy._creation import savez as savez
from numweft._numpy._creation import savez_compressed as savez_compressed
from numweft._numpy._creation import tri as tri
from numweft._numpy._creation import vander as vander
from numweft._numpy._inspection import array_repr as array_repr
from numweft._numpy._inspection import array_str as array_str
from numweft._numpy._inspection import common_type as common_type
from numweft._numpy._inspection import complexfloating as complexfloating
from numweft._numpy._inspection import floating as floating
from numweft._numpy._inspection import generic as generic
from numweft._numpy._inspection import get_include as get_include
from numweft._numpy._inspection import inexact as inexact
from numweft._numpy._inspection import integer as integer
from numweft._numpy._inspection import iscomplexobj as iscomplexobj
from numweft._numpy._inspection import isrealobj as isrealobj
from numweft._numpy._inspection import isscalar as isscalar
from numweft._numpy._inspection import issubdtype as issubdtype
from numweft._numpy._inspection import iterable as iterable
from numweft._numpy._inspection import min_scalar_type as min_scalar_type
from numweft._numpy._inspection import ndenumerate as ndenumerate
from numweft._numpy._inspection import ndindex as ndindex
from numweft._numpy._inspection import number as number
from numweft._numpy._inspection import promote_types as promote_types
from numweft._numpy._inspection import signedinteger as signedinteger
from numweft._numpy._inspection import unsignedinteger as unsignedinteger
from numweft._numpy._mathematics import array_equal as array_equal
from numweft._numpy._mathematics import array_equiv as array_equiv
from numweft._numpy._mathematics import convolve as convolve
from numweft._numpy._mathematics import correlate as correlate
from numweft._numpy._mathematics import cross as cross
from numweft._numpy._mathematics import divmod as divmod
from numweft._numpy._mathematics import dot as dot
from numweft._numpy._mathematics import ediff1d as ediff1d
from numweft._numpy._mathematics import float_power as float_power
from numweft._numpy._mathematics import frexp as frexp
from numweft._numpy._mathematics import gradient as gradient
from numweft._numpy._mathematics import inner as inner
from numweft._numpy._mathematics import interp as interp
from numweft._numpy._mathematics import iscomplex as iscomplex
from numweft._numpy._mathematics import isreal as isreal
from numweft._numpy._mathematics import ldexp as ldexp
from numweft._numpy._mathematics import matvec as matvec
from numweft._numpy._mathematics import modf as modf
from numweft._numpy._mathematics import outer as outer
from numweft._numpy._mathematics import poly as poly
from numweft._numpy._mathematics import polyadd as polyadd
from numweft._numpy._mathematics import polyder as polyder
from numweft._numpy._mathematics import polydiv as polydiv
from numweft._numpy._mathematics import polyfit as polyfit
from numweft._numpy._mathematics import polyint as polyint
from numweft._numpy._mathematics import polymul as polymul
from numweft._numpy._mathematics import polysub as polysub
from numweft._numpy._mathematics import polyval as polyval
from numweft._numpy._mathematics import real_if_close as real_if_close
from numweft._numpy._mathematics import roots as roots
from numweft._numpy._mathematics import trace as trace
from numweft._numpy._mathematics import trapezoid as trapezoid
from numweft._numpy._mathematics import unwrap as unwrap
from numweft._numpy._mathematics import vdot as vdot
from numweft._numpy._mathematics import vecmat as vecmat
from numweft._numpy._selection import argpartition as argpartition
from numweft._numpy._selection import argwhere as argwhere
from numweft._numpy._selection import choose as choose
from numweft._numpy._selection import compress as compress
from numweft._numpy._selection import delete as delete
from numweft._numpy._selection import diag_indices as diag_indices
from numweft._numpy._selection import diag_indices_from as diag_indices_from
from numweft._numpy._selection import extract as extract
from numweft._numpy._selection import fill_diagonal as fill_diagonal
from numweft._numpy._selection import flatnonzero as flatnonzero
from numweft._numpy._selection import insert as insert
from numweft._numpy._selection import intersect1d as intersect1d
from numweft._numpy._selection import lexsort as lexsort
from numweft._numpy._selection import mask_indices as mask_indices
from numweft._numpy._selection import packbits as packbits
from numweft._numpy._selection import partition as partition
from numweft._numpy._selection import piecewise as piecewise
from numweft._numpy._selection import place as place
from numweft._numpy._selection import put as put
from numweft._numpy._selection import putmask as putmask
from numweft._numpy._selection import ravel_multi_index as ravel_multi_index
from numweft._numpy._selection import select as select
from numweft._numpy._selection import setdiff1d as setdiff1d
from numweft._numpy._selection import setxor1d as setxor1d
from numweft._numpy._selection import sort_complex as sort_complex
from numweft._numpy._selection import tril_indices as tril_indices
from numweft._numpy._selection import tril_indices_from as tril_indices_from
from numweft._numpy._selection import triu_indices as triu_indices
from numweft._numpy._selection import triu_indices_from as triu_indices_from
from numweft._numpy._selection import union1d as union1d
from numweft._numpy._selection import unique as unique
from numweft._numpy._selection import unpackbits as unpackbits
from numweft._numpy._selection import unravel_index as unravel_index
from numweft._numpy._shapes import append as append
from numweft._numpy._shapes import apply_along_axis as apply_along_axis
from numweft._numpy._shapes import apply_over_axes as apply_over_axes
from numweft._numpy._shapes import atleast_1d as atleast_1d
from numweft._numpy._shapes import atleast_2d as atleast_2d
from numweft._numpy._shapes import atleast_3d as atleast_3d
from numweft._numpy._shapes import block as block
from numweft._numpy._shapes import column_stack as column_stack
from numweft._numpy._shapes import concatenate as concatenate
from numweft._numpy._shapes import diagonal as diagonal
from numweft._numpy._shapes import dsplit as dsplit
from numweft._numpy._shapes import dstack as dstack
from numweft._numpy._shapes import fliplr as fliplr
from numweft._numpy._shapes import flipud as flipud
from numweft._numpy._shapes import hsplit as hsplit
from numweft._numpy._shapes import hstack as hstack
from numweft._numpy._shapes import isfortran as isfortran
from numweft._numpy._shapes import ndim as ndim
from numweft._numpy._shapes import ravel as ravel
from numweft._numpy._shapes import resize as resize
from numweft._numpy._shapes import rollaxis as rollaxis
from numweft._numpy._shapes import rot90 as rot90
from numweft._numpy._shapes import shape as shape
from numweft._numpy._shapes import size as size
from numweft._numpy._shapes import transpose as transpose
from numweft._numpy._shapes import trim_zeros as trim_zeros
from numweft._numpy._shapes import vsplit as vsplit
from numweft._numpy._shapes import vstack as vstack
from numweft._numpy._statistics import average as average
from numweft._numpy._statistics import cumprod as cumprod
from numweft._numpy._statistics import cumsum as cumsum
from numweft._numpy._statistics import digitize as digitize
from numweft._numpy._statistics import histogram2d as histogram2d
from numweft._numpy._statistics import histogram_bin_edges as histogram_bin_edges
from numweft._numpy._statistics import histogramdd as histogramdd
from numweft._numpy._statistics import nanargmax as nanargmax
from numweft._numpy._statistics import nanargmin as nanargmin
from numweft._numpy._statistics import nancumprod as nancumprod
from numweft._numpy._statistics import nancumsum as nancumsum
from numweft._numpy._statistics import nanmedian as nanmedian
from numweft._numpy._statistics import nanpercentile as nanpercentile
from numweft._numpy._statistics import nanquantile as nanquantile
from numweft._numpy._statistics import ptp as ptp

# Second spellings.
absolute = _core.abs
amax = _core.max
amin = _core.min
arccos = _core.acos
arccosh = _core.acosh
arcsin = _core.asin
arcsinh = _core.asinh
arctan = _core.atan
arctan2 = _core.atan2
arctanh = _core.atanh
around = _core.round
bitwise_not = _core.bitwise_invert
conjugate = _core.conj
degrees = _core.rad2deg
fix = _core.trunc
invert = _core.bitwise_invert
left_shift = _core.bitwise_left_shift
mod = _core.remainder
power = _core.pow
radians = _core.deg2rad
right_shift = _core.bitwise_right_shift
true_divide = _core.divide
i0 = _special.i0
ndarray = _core.Tensor
half = _core.float16
single = _core.float32
double = _core.float64
csingle = _core.complex64
cdouble = _core.complex128
intc = _core.int32
int_ = _core.int64
intp = _core.int64
uint = _core.uint64
uintp = _core.uint64
euler_gamma = 0.5772156649015329
