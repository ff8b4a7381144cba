"""Random numbers inside `vmap`, against a loop over the items."""

import numweft as nw
import pytest
from support import assert_close, assert_same

import numpy as np


def generator(device, seed=3):
    return nw.random.default_rng(seed, device)


def loop(f, batch):
    return np.stack([f(item).numpy() for item in batch])


# Each is one draw, so the items get just what they would in a loop.
DRAWS = {
    "random": lambda rng, x: rng.random((2, 3)),
    "float16": lambda rng, x: rng.standard_normal(5, dtype=nw.float16),
    "empty": lambda rng, x: rng.random(0),
    "normal": lambda rng, x: rng.normal(x, 2.0),
    "uniform": lambda rng, x: rng.uniform(x, 9.0),
    "gamma": lambda rng, x: rng.gamma(x + 1),
    "dirichlet": lambda rng, x: rng.dirichlet(x + 1),
    "integers": lambda rng, x: rng.integers(0, 1000, 3),
    "poisson": lambda rng, x: rng.poisson(30.0, 3),
    "categorical": lambda rng, x: rng.categorical(logits=x),
    "permutation": lambda rng, x: rng.permutation(x),
    "choice": lambda rng, x: rng.choice(8, 3, p=x / x.sum()),
    "distinct choice": lambda rng, x: rng.choice(8, 3, replace=False),
    "dropout": lambda rng, x: nw.nn.dropout(x, 0.5, rng),
    "multivariate_normal": lambda rng, x: rng.multivariate_normal(x, nw.eye(8, device=x.device)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_items_draw_what_a_loop_would(device, name):
    batch = nw.arange(40.0, device=device).reshape(5, 8) / 40
    ours, theirs = generator(device), generator(device)
    expected = loop(lambda x: DRAWS[name](theirs, x), batch)
    assert_close(nw.vmap(lambda x: DRAWS[name](ours, x))(batch), expected, atol=1e-6)
    assert_same(ours.random(4), theirs.random(4).numpy())


def test_nested_batches_and_compiled_functions(device):
    x = nw.zeros((3, 4), device=device)
    rng = generator(device)
    expected = np.stack([rng.random().numpy() for _ in range(48)]).reshape(4, 3, 4)
    rng = generator(device)
    nested = nw.vmap(nw.vmap(lambda x: x + rng.random()))
    compiled, noise = nw.compile(nested), nw.compile(lambda: rng.random())
    for f, values in zip([nested, compiled, compiled], expected, strict=False):
        assert_same(f(x), values)
    assert_same(noise(), expected[3, 0, 0])
    assert_same(nw.vmap(lambda x: x + noise())(x[0, 1:]), expected[3, 0, 1:])


def test_a_generator_made_inside_behaves_as_in_a_loop(device):
    x, rng = nw.zeros(6, device=device), generator(device)

    def distinct(f, batch=x):
        return len(np.unique(nw.vmap(f)(batch).numpy().reshape(len(batch), -1), axis=0))

    assert distinct(lambda _: generator(device).random(4)) == 1
    assert distinct(lambda _: generator(device, None).random(4)) == 6
    assert distinct(lambda _: rng.spawn(1)[0].random(4)) == 6
    assert distinct(lambda x: nw.nn.dropout(x, 0.5), nw.ones((6, 200), device=device)) == 6

    def inner_batch(_):
        own = generator(device)
        return nw.vmap(lambda _: own.random())(x)

    rows = nw.vmap(inner_batch)(x).numpy()
    assert (rows == rows[0]).all()
    assert len(set(rows[0])) == 6


@pytest.mark.parametrize("wrap", ["plain", "checkpoint", "custom_vjp"])
def test_gradients_see_each_items_draw(device, wrap):
    x, rng = nw.ones((4, 3), device=device), generator(device)
    expected = np.stack([rng.random(3).numpy() for _ in range(12)]).reshape(3, 4, 3)
    rng = generator(device)

    def with_noise(x):
        noise = rng.random(3)
        return x * noise, noise

    def noisy(x):
        return with_noise(x)[0]

    custom = nw.custom_vjp(noisy)
    custom.defvjp(with_noise, lambda noise, g: (g * noise,))
    f = {"plain": noisy, "checkpoint": nw.checkpoint(noisy), "custom_vjp": custom}[wrap]
    assert_same(nw.vmap(f)(x), expected[0])
    assert_same(nw.vmap(nw.grad(lambda x: nw.sum(f(x))))(x), expected[1])
    assert_same(nw.grad(lambda x: nw.sum(nw.vmap(f)(x)))(x), expected[2])


@pytest.mark.parametrize("jacobian", [nw.jacfwd, nw.jacrev])
def test_a_jacobian_sees_one_draw(device, jacobian):
    x, rng = nw.ones(3, device=device), generator(device)
    expected = [rng.random(3).numpy() for _ in range(3)]
    rng = generator(device)
    both = jacobian(lambda a, b: nw.sum(a * b * rng.random(3)), argnums=(0, 1))
    for block in both(x, x):
        assert_same(block, expected[0])
    for block in nw.vmap(both)(nw.stack([x, x]), nw.stack([x, x])):
        assert_same(block, expected[1:])
    of_a, of_b = jacobian(lambda a, b: nw.nn.dropout(a + b, 0.5), (0, 1))(*[nw.tile(x, 9)] * 2)
    assert_same(of_a, of_b.numpy())


def test_a_hessian_sees_one_draw(device):
    noise, rng = generator(device).random(3).numpy(), generator(device)
    hessian = nw.hessian(lambda x: nw.sum(x * rng.random(3)) ** 2)(nw.ones(3, device=device))
    assert_close(hessian, 2 * np.outer(noise, noise))


def test_a_sequence_of_points_is_not_shared_unnoticed():
    engine = nw.stats.qmc.Sobol(1)
    with pytest.raises(ValueError, match="same points"):
        nw.vmap(lambda x: x + engine.random(1))(nw.zeros(2))
    assert engine.num_generated == 0


def test_a_captured_draw_is_not_shared_among_the_items(device):
    rng, x = generator(device), nw.ones(3, device=device)
    noise, double = nw.capture(lambda: rng.random(())), nw.capture(lambda: 2 * x[0])
    with pytest.raises(ValueError, match="same random numbers"):
        nw.vmap(lambda item: item + noise.replay())(x)
    assert nw.vmap(lambda item: item + double.replay())(x).tolist() == [3, 3, 3]
