"""Each operation's rules: against finite differences, against the CPU, and against a loop."""

import numweft as nw
import pytest
from operations import CASES, DISCRETE, LISTED, PUBLIC, VALUE_SHAPED
from support import assert_close, normal, put

import numpy as np

STEP = 1e-6


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def each_in_double(cases):
    pairs = [
        pytest.param(case, dtype, id=f"{case.name}-{dtype}")
        for case in cases
        for dtype in ["float64", "complex128"][: 1 + case.takes_complex]
    ]
    return pytest.mark.parametrize(("case", "precision"), pairs)


def listed(function):
    def giving_list(*inputs):
        results = function(*inputs)
        return list(results) if isinstance(results, (tuple, list)) else [results]

    return giving_list


def noise(seed, arrays):
    pairs = enumerate(arrays, seed)
    return [put(normal(i, *x.shape, dtype=x.dtype.name), x.device) for i, x in pairs]


def differences(function, inputs, directions):
    ahead, behind = (
        function(*(x + step * v for x, v in zip(inputs, directions, strict=True)))
        for step in (STEP, -STEP)
    )
    return [(a.numpy() - b.numpy()) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)]


def inner(first, second):
    return sum(np.vdot(a, b).real for a, b in zip(first, second, strict=True))


def check_both_modes(function, inputs):
    cotangents = noise(10, function(*inputs))
    gradients = nw.vjp(function, *inputs)[1](cotangents)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in inputs]
    # One input at a time, so that no error hides behind another's larger derivative.
    for chosen, direction in enumerate(noise(20, inputs)):

        def of_chosen(x, chosen=chosen):
            return function(*inputs[:chosen], x, *inputs[chosen + 1 :])

        expected = differences(of_chosen, [inputs[chosen]], [direction])
        tangents = nw.jvp(of_chosen, [inputs[chosen]], [direction])[1]
        for tangent, reference in zip(tangents, expected, strict=True):
            assert_close(tangent, reference, rtol=1e-6, atol=1e-6)
        alone = nw.vjp(of_chosen, inputs[chosen])[1](cotangents)[0]
        assert_close(alone, gradients[chosen], rtol=1e-11, atol=1e-11)
        assert inner([alone], [direction]) == pytest.approx(
            inner(cotangents, expected), rel=1e-6, abs=1e-6
        )


def both_derivatives(function):
    """As a function of the inputs alone, whose own derivatives are second ones."""

    def derivatives(*inputs):
        outputs, pullback = nw.vjp(function, *inputs)
        seeds = [y * y + v for y, v in zip(outputs, noise(30, outputs), strict=True)]
        tangents = nw.jvp(function, inputs, [x * 0.5 + 1 for x in inputs])[1]
        return [*pullback(seeds), *tangents]

    return derivatives


def test_every_public_function_is_listed():
    assert set(PUBLIC) == LISTED - {"getitem", "setitem"}


@each_in_double([*CASES, *VALUE_SHAPED])
def test_first_derivatives(case, precision):
    check_both_modes(listed(case.function), [put(a, "cpu") for a in case.inputs(precision)])


@each_in_double([case for case in [*CASES, *VALUE_SHAPED] if case.name != "topk"])
def test_second_derivatives(case, precision):
    inputs = [put(a * 0.9 + 0.1, "cpu") for a in case.inputs(precision)]
    check_both_modes(both_derivatives(listed(case.function)), inputs)


@each([case for case in CASES if "norm" in case.name or case.name in ["softmax", "prod", "pow"]])
def test_third_derivatives(case):
    inputs = [put(a, "cpu") for a in case.inputs("float64")]

    def scaled(*inputs):
        return [y / 4 for y in listed(case.function)(*inputs)]

    check_both_modes(both_derivatives(both_derivatives(scaled)), inputs)


@each([*CASES, *VALUE_SHAPED])
def test_a_gpu_agrees_with_the_cpu(gpu, case):
    derivatives = both_derivatives(listed(case.function))
    inputs = case.inputs("float32")
    expected = derivatives(*(put(a, "cpu") for a in inputs))
    for found, reference in zip(derivatives(*(put(a, gpu) for a in inputs)), expected, strict=True):
        assert_close(
            found, reference, rtol=1e-4, atol=2e-5 * np.abs(reference.numpy()).max(initial=1)
        )


@each([*CASES, *DISCRETE])
def test_vmap_agrees_with_a_loop(case):
    function = listed(case.function)
    items = [case.inputs("float64", seed) for seed in range(3)]
    count = len(case.shapes)
    choices = [[True] * count] + [[i == k for i in range(count)] for k in range(count)]
    for tested in [function, both_derivatives(function)][
        : 1 + (case.name not in [each.name for each in DISCRETE])
    ]:
        for batched in choices:
            pairs = list(enumerate(batched))
            loop = [tested(*(put(items[n * b][i], "cpu") for i, b in pairs)) for n in range(3)]
            # The batch is the last axis, so that no item is contiguous.
            inputs = [np.stack([x[i] for x in items], -1) if b else items[0][i] for i, b in pairs]
            axes = [-1 if b else None for b in batched]
            results = nw.vmap(tested, axes)(*(put(a, "cpu") for a in inputs))
            for k, result in enumerate(results):
                assert_close(result, np.stack([x[k] for x in loop]), rtol=1e-9, atol=1e-9)


@each(CASES)
def test_compiled_and_checkpointed_derivatives_agree(case):
    function = listed(case.function)
    compiled = nw.compile(both_derivatives(nw.checkpoint(function)))
    for seed in range(2):
        inputs = [put(a, "cpu") for a in case.inputs("float64", seed)]
        expected = both_derivatives(function)(*inputs)
        for found, reference in zip(compiled(*inputs), expected, strict=True):
            assert_close(found, reference, rtol=1e-11, atol=1e-11)


@each(DISCRETE)
def test_a_discrete_result_says_that_it_has_no_derivative(case):
    inputs = [put(a, "cpu") for a in case.inputs("float64")]
    with pytest.raises(TypeError, match="only floating arrays have derivatives"):
        nw.grad(lambda *x: nw.sum(case.function(*x)))(*inputs)


def test_nextafter_says_that_it_has_no_derivative():
    x = nw.ones(())
    with pytest.raises(TypeError, match="nextafter: has no derivative"):
        nw.grad(lambda v: nw.nextafter(v, 2.0))(x)
    with pytest.raises(TypeError, match="nextafter: has no derivative"):
        nw.jvp(lambda v: nw.nextafter(v, 2.0), [x], [x])
