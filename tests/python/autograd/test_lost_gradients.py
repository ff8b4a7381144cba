"""An array that is being differentiated leaves the library only when it is asked to."""

import cmath
import math
from types import SimpleNamespace

import numweft as nw
import pytest
import scipy.special

import numpy as np

AS_ARRAYS = [
    lambda x: np.dot(np.asarray(x), [1, 1]),
    lambda x: np.array([x[0], x[1]]).sum(),
    lambda x: scipy.special.erf(x).sum(),
    lambda x: np.from_dlpack(x.to_device("cpu")).sum(),
    lambda x: memoryview(x.to_device("cpu"))[0],
]
AS_NUMBERS = [lambda x: math.exp(x[0]), lambda x: cmath.exp(x[0]).real]
TRANSFORMS = [
    lambda f, x: nw.grad(f)(x),
    lambda f, x: nw.jvp(f, (x,), (x,)),
    lambda f, x: nw.hessian(f)(x),
]


@pytest.mark.parametrize("leave", AS_ARRAYS + AS_NUMBERS)
def test_other_libraries_are_refused_inside_a_transform(device, leave):
    x = nw.ones(2, device=device)
    for transform in TRANSFORMS:
        with pytest.raises((TypeError, BufferError), match="stop_gradient"):
            transform(lambda x: nw.sum(x) + leave(x), x)
    constant = nw.grad(lambda x: nw.sum(x) + leave(nw.stop_gradient(x)))
    assert constant(x).tolist() == [1, 1]


@pytest.mark.parametrize("leave", AS_ARRAYS)
def test_other_libraries_are_refused_while_backward_records(device, leave):
    w = nw.ones(2, device=device)
    expected = leave(w)
    w.requires_grad = True
    for x in [w, w * 1]:
        with pytest.raises((TypeError, BufferError), match="stop_gradient"):
            leave(x)
    with nw.no_grad():
        assert leave(w) == expected


def test_a_numpy_function_that_we_have_keeps_its_gradient(device):
    gradient = nw.grad(lambda x: nw.sum(x) + np.dot(x, x))
    assert gradient(nw.asarray([1.0, 2.0], device=device)).tolist() == [3, 5]


def test_the_cuda_array_interface_is_refused(cuda):
    with pytest.raises(TypeError, match="stop_gradient"):
        nw.grad(lambda x: x.__cuda_array_interface__)(nw.ones(2, device=cuda))


def test_values_can_still_be_asked_for(device):
    w = nw.asarray(2.0, device=device)
    w.requires_grad = True

    def f(x):
        assert [x.item(), x.tolist(), x.numpy(), int(x), float(w)] == [3, 3, 3, 3, 2]
        assert (str(x).rstrip(".0"), f"{x:.1f}", bool(x)) == ("3", "3.0", True)
        return x * x

    assert nw.grad(f)(nw.asarray(3.0, device=device)).item() == 6
    assert float(w * w) == 4


def test_a_custom_derivative_may_use_another_library(device):
    def on_host(function, x):
        return nw.asarray(function(x), device=device)

    sine = nw.custom_vjp(lambda x: on_host(np.sin, x))
    sine.defvjp(lambda x: (on_host(np.sin, x), x), lambda x, g: (g * on_host(np.cos, x),))
    assert nw.grad(sine)(nw.zeros((), device=device)).item() == 1


def test_a_result_that_no_cotangent_passes_through_is_refused():
    x = nw.ones(())
    with pytest.raises(TypeError, match="SimpleNamespace, whose gradient would be lost"):
        nw.vjp(lambda x: SimpleNamespace(y=2 * x), x)
    assert nw.vjp(lambda x: (x, SimpleNamespace(y=1)), x, has_aux=True)[2].y == 1
    for sine in [lambda x: np.sin(x.numpy()), math.sin]:
        custom = nw.custom_vjp(sine)
        custom.defvjp(lambda x, sine=sine: (sine(x), x), lambda x, g: (g * nw.cos(x),))
        with pytest.raises(TypeError, match="whose gradient would be lost"):
            nw.grad(lambda x, custom=custom: x + custom(x))(x)


@pytest.mark.parametrize("norm", [nw.nn.batch_norm, nw.nn.instance_norm])
def test_running_statistics_do_not_belong_in_what_is_differentiated(device, norm):
    options = {"training": True} if norm is nw.nn.batch_norm else {}
    x = nw.arange(4.0, device=device).reshape(2, 1, 2)
    statistics = [nw.zeros(1, device=device), nw.ones(1, device=device)]

    def loss(x, statistics):
        return nw.sum(norm(x, *statistics, momentum=1.0, **options))

    with pytest.raises(ValueError, match="an argument that is not differentiated"):
        nw.grad(loss, argnums=(0, 1))(x, statistics)
    nw.grad(loss)(x, statistics)
    assert statistics[0].tolist() == [1.5]


def test_a_replay_loses_no_gradient(device):
    x = nw.ones(2, device=device)
    graph = nw.capture(lambda x: x * x, x)

    def loss(w):
        nw.copyto(x, w)
        return nw.sum(graph.replay() + w)

    with pytest.raises(ValueError, match="no gradient would come back"):
        nw.grad(loss)(nw.full(2, 3.0, device=device))
    assert graph.replay().tolist() == [9, 9]

    w = nw.ones(2, device=device)
    graph = nw.capture(lambda: 2 * w)
    w.requires_grad = True
    with pytest.raises(ValueError, match="no gradient would come back"):
        graph.replay()
    with nw.no_grad():
        assert graph.replay().tolist() == [2, 2]
