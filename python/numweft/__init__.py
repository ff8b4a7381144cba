"""Arrays with NumPy's semantics, and fast matrix products on CPUs, NVIDIA GPUs and WebGPU."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from numweft import _core, _protocols, _signatures
from numweft import cuda as cuda
from numweft import distance as distance
from numweft import distributed as distributed
from numweft import fft as fft
from numweft import linalg as linalg
from numweft import nn as nn
from numweft import onnx as onnx
from numweft import optim as optim
from numweft import polynomial as polynomial
from numweft import random as random
from numweft import sparse as sparse
from numweft import special as special
from numweft import stats as stats
from numweft import tree as tree
from numweft import webgpu as webgpu
from numweft._compilation import Graph as Graph
from numweft._compilation import capture as capture
from numweft._compilation import compile as compile
from numweft._compilation import cond as cond
from numweft._compilation import fori_loop as fori_loop
from numweft._compilation import scan as scan
from numweft._compilation import while_loop as while_loop
from numweft._core import *  # noqa: F403
from numweft._core import __version__ as __version__
from numweft._core import bool_
from numweft._gradients import checkpoint as checkpoint
from numweft._gradients import custom_vjp as custom_vjp
from numweft._gradients import grad as grad
from numweft._gradients import hessian as hessian
from numweft._gradients import hvp as hvp
from numweft._gradients import jacfwd as jacfwd
from numweft._gradients import jacrev as jacrev
from numweft._gradients import jvp as jvp
from numweft._gradients import value_and_grad as value_and_grad
from numweft._gradients import vjp as vjp
from numweft._gradients import vmap as vmap
from numweft._named_results import TopKResult as TopKResult
from numweft._named_results import UniqueAllResult as UniqueAllResult
from numweft._named_results import UniqueCountsResult as UniqueCountsResult
from numweft._named_results import UniqueInverseResult as UniqueInverseResult
from numweft._named_results import topk as topk
from numweft._named_results import unique_all as unique_all
from numweft._named_results import unique_counts as unique_counts
from numweft._named_results import unique_inverse as unique_inverse
from numweft._namespace_info import __array_namespace_info__ as __array_namespace_info__
from numweft._no_grad import no_grad as no_grad
from numweft._numpy import *  # noqa: F403
from numweft._quantization import QuantizedTensor as QuantizedTensor
from numweft._quantization import quantize as quantize

__array_api_version__ = "2025.12"
bool = bool_
newaxis = None


def _multiply_in_triton(a: _core.Tensor, b: _core.Tensor) -> _core.Tensor:
    if a.device.kind != "cuda":
        raise ValueError(f'matmul: kernel "triton" runs on CUDA, but the arrays are on {a.device}')
    from numweft._triton import matmul

    return matmul(a, b)


_core.register_matmul("triton", _multiply_in_triton)
_AREAS = [
    cuda,
    distance,
    distributed,
    fft,
    linalg,
    linalg.tensor,
    nn,
    optim,
    polynomial,
    random,
    sparse,
    sparse.linalg,
    special,
    stats,
    stats.qmc,
    webgpu,
]
_signatures.install(__name__, *(area.__name__ for area in _AREAS))
_protocols.install()
