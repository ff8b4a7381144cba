"""A compiled function reads and changes Python's state as the plain one does."""

import collections
import dataclasses
import functools
import gc
import random
import types
import weakref

import numweft as nw
import pytest
from support import assert_same, put

import numpy as np

RATE = 0.5
SETTINGS = {"gain": 2}


def counted(f):
    """`f` compiled, and a list that has an item for each time that its code has run."""
    runs = []

    def noting(*args, **kwargs):
        runs.append(None)
        return f(*args, **kwargs)

    return nw.compile(noting), runs


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.UserDict])
def test_momentum_is_kept_in_a_dict(device, kind):
    def step(w, state):
        state["m"] = 0.5 * state["m"] + 1
        w -= state["m"]

    compiled, runs = counted(step)
    w, state = nw.zeros(1, device=device), kind(m=nw.zeros(1, device=device))
    for _ in range(5):
        compiled(w, state)
    assert (state["m"].item(), w.item()) == (1.9375, -8.0625)
    assert len(runs) <= 2


def test_items_are_added_moved_and_removed():
    @nw.compile
    def shift(window, table, x):
        window.append(x * 2)
        table["oldest"] = window.pop(0)
        table.pop("stale", None)

    first = nw.ones(1)
    window, table = [first, nw.zeros(1)], {"stale": 1}
    shift(window, table, nw.full(1, 3.0))
    assert list(table) == ["oldest"]
    assert table["oldest"] is first
    shift(window, table, nw.full(1, 4.0))
    assert [x.item() for x in window] == [6, 8]


def test_a_container_that_is_also_a_variable_is_one_container():
    state = {"x": nw.ones(1)}

    @nw.compile
    def double(given):
        given["x"] = given["x"] * 2
        return state["x"] + 1

    assert [double(state).item() for _ in range(3)] == [3, 5, 9]
    assert double({"x": nw.ones(1)}).item() == 9


class Model:
    training = True

    def __init__(self, device):
        self.w = nw.ones(2, device=device)
        self.mean = nw.zeros(2, device=device)
        self.history = []

    def scale(self):
        return 2 if self.training else RATE

    def forward(self, x):
        self.mean = self.mean + x
        return x * self.w * self.scale()


def test_attributes_are_read_and_written(device, monkeypatch):
    model, x = Model(device), nw.ones(2, device=device)
    forward, runs = counted(model.forward)
    for step in range(5):
        model.history.append(step)
        assert forward(x).tolist() == [2, 2]
    assert len(runs) == 2
    model.training = False
    assert forward(x).tolist() == [0.5, 0.5]
    model.w = model.w + 1
    assert forward(x).tolist() == [1, 1]
    monkeypatch.setitem(globals(), "RATE", 4)
    assert forward(x).tolist() == [8, 8]
    monkeypatch.setattr(Model, "scale", lambda self: 0)
    assert forward(x).tolist() == [0, 0]
    assert model.mean.tolist() == [9, 9]


def test_an_assignment_of_the_value_that_was_there_is_still_made():
    model = Model("cpu")
    model.training = False
    evaluate = nw.compile(lambda: setattr(model, "training", False))
    evaluate()
    model.training = True
    evaluate()
    assert model.training is False


def test_slots_and_class_attributes_are_followed():
    class Counter:
        __slots__ = ("last", "total")
        calls = 0

        @nw.compile
        def add(self, x):
            self.total = self.total + x
            self.last = x
            type(self).calls += 1

    counter = Counter()
    counter.total = nw.zeros(())
    for i in range(4):
        counter.add(nw.asarray(float(i)))
    assert (counter.total.item(), counter.last.item(), Counter.calls) == (6, 3, 4)


def test_variables_are_read_and_written(monkeypatch):
    total, rate = nw.zeros(()), 1.0

    def scaled(x):
        return x * rate * SETTINGS["gain"]

    @nw.compile
    def add(x):
        nonlocal total
        total = total + nw.grad(lambda x: scaled(x) * x)(x)

    add(nw.ones(()))
    rate = 10.0
    add(nw.ones(()))
    monkeypatch.setitem(SETTINGS, "gain", 50)
    add(nw.ones(()))
    assert total.item() == 4 + 40 + 1000


@dataclasses.dataclass(frozen=True)
class Options:
    gain: object


@pytest.mark.parametrize(
    "wrap",
    [
        lambda k: (Options(k), lambda o: o.gain),
        lambda k: (types.SimpleNamespace(gain=k), lambda o: o.gain),
        lambda k: (frozenset([k]), lambda o: min(o)),
        lambda k: ({k: None}, lambda o: min(o)),
        lambda k: (slice(k), lambda o: o.stop),
        lambda k: (functools.partial(max, k, k), lambda o: o()),
        lambda k: (np.asarray(k)[()], lambda o: o.item()),
    ],
)
def test_keys_that_are_equal_but_differ_have_plans_of_their_own(wrap):
    f = nw.compile(lambda x, holder, read: x * read(holder))
    x = nw.asarray([200], dtype=nw.uint8)
    assert [f(x, *wrap(k)).item() for k in (2, 2.0)] == [144, 400]
    assert [nw.signbit(f(x, *wrap(k))).item() for k in (0.0, -0.0)] == [False, True]


def test_new_records_and_functions_share_plans(device):
    f, runs = counted(lambda options, how: Options(how(options.gain)))
    options = Options(nw.ones((), device=device))
    for _ in range(6):
        options = f(options, lambda x: x * 2)
    assert options.gain.item() == 64
    assert len(runs) == 2


def test_a_sparse_matrix_s_new_data_is_seen(device):
    a = nw.sparse.csr_array(put(np.eye(2, dtype="float32"), device))
    product, x = nw.compile(lambda a, x: a @ x), nw.ones(2, device=device)
    assert product(a, x).tolist() == [1, 1]
    a.data = a.data * 3
    assert product(a, x).tolist() == [3, 3]
    assert nw.compile(lambda a: a * 2)(a).toarray().tolist() == [[6, 0], [0, 6]]


def test_parameters_in_attributes_stay_compiled(device):
    def step(model):
        (model.w * model.w).sum().backward()
        with nw.no_grad():
            model.w -= 0.25 * model.w.grad
        model.w.grad = None

    compiled, runs = counted(step)
    models = [Model(device), Model(device)]
    for model in models:
        model.w.requires_grad = True
    for model in models * 3:
        compiled(model)
    assert [model.w.tolist() for model in models] == [[0.125, 0.125]] * 2
    assert len(runs) == 2


@pytest.mark.parametrize("holder", [Options, lambda w: type("Plain", (), {"gain": w})()])
def test_dead_objects_and_their_memory_are_let_go(device, holder):
    f = nw.compile(lambda model: model.gain.sum())
    gc.collect()
    before = nw.memory_stats(device).allocated_bytes
    model = holder(nw.ones(1 << 20, device=device))
    assert f(model).item() == 1 << 20
    alive = weakref.ref(model)
    if not isinstance(model, Options):
        del type(model).gain
    del model
    gc.collect()
    assert alive() is None
    assert nw.memory_stats(device).allocated_bytes - before < 1 << 20


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.Random(1).random,
        lambda: np.random.default_rng(1).random,
        lambda: np.random.RandomState(1).rand,
        lambda: random.seed(1) or (lambda: random.random()),
        lambda: np.random.seed(1) or (lambda: np.random.rand()),
        lambda: functools.partial(next, iter([0.5, 0.25, 0.125])),
    ],
)
def test_state_that_changes_without_an_assignment_is_not_frozen(source):
    draw = source()
    expected = [np.float32(draw()) for _ in range(3)]
    draw = source()
    f = nw.compile(lambda x: x * draw())
    assert [f(nw.ones(())).item() for _ in range(3)] == expected


def test_a_write_to_a_numpy_array_is_made_at_each_call():
    calls = np.zeros(1)

    @nw.compile
    def f(x):
        calls[0] += 1
        return x + 1

    assert [f(nw.zeros(())).item() for _ in range(3)] == [1, 1, 1]
    assert calls[0] == 3


def test_a_write_to_a_large_numpy_array_is_refused():
    table = np.zeros((600, 600))[::-1].T

    def write(x):
        table[-1, 0] += 1
        return x + 1

    assert nw.compile(lambda x: x + table[0, 0])(nw.ones(())).item() == 1
    with pytest.raises(ValueError, match="write it outside the function"):
        nw.compile(write)(nw.ones(()))


def test_a_function_that_is_given_back_holds_real_arrays():
    adder = nw.compile(lambda x: functools.partial(nw.add, x * 2))
    assert [adder(nw.full((), float(i)))(1).item() for i in range(3)] == [1, 3, 5]


def test_a_failed_trace_leaves_the_state_as_it_was():
    model = Model("cpu")
    mean = model.mean
    with pytest.raises(ValueError, match="item"):
        nw.compile(lambda x: model.forward(x).sum().item())(nw.ones(2))
    assert model.mean is mean


def test_threads_share_a_dict_of_weights(device, on_four_threads):
    weights = {"w": nw.full(3, 2.0, device=device)}
    f = nw.compile(lambda weights, x: weights["w"].sum() * x)

    def work(seed):
        for size in range(1, 6):
            assert f(weights, nw.full(size, float(seed), device=device)).sum() == 6 * seed * size

    on_four_threads(work)


def test_capture_refuses_assignments():
    model = Model("cpu")
    with pytest.raises(ValueError, match=r"assigns to `mean`.*in place"):
        nw.capture(model.forward, nw.ones(2))


# Steps of a function, and what its caller does between calls. `s` is a dict, `o` an object, `l` a
# list, `v` a global, `rng` one of our generators and `host` one of Python's.
STATEMENTS = [
    's["a"] = s["a"] * 0.5 + x',
    's["a"], s["b"] = s["b"], s["a"]',
    's["b"] += x',
    's["c"] = s.get("c", x) - 1',
    's.pop("c", None)',
    's["b"] = o.w',
    "o.w = o.w - x",
    "o.w[0] = x[1]",
    "o.flag = not o.flag",
    "o.count += 1",
    "o.inner = Holder(w=x + o.inner.w)",
    "l.append(x * len(l))",
    "l[:] = l[-2:]",
    "l.reverse()",
    "v = v + l[0]",
    "x = x + (o.w if o.flag else o.inner.w) * o.count",
    'x = x * 0.5 + v + s["a"] + l[-1]',
    "x = x + rng.integers(0, 4, 2)",
    "x = x + nw.random.default_rng(3, x.device).integers(0, 4, 2)",
    "x = x + host.randrange(4)",
]


@pytest.mark.parametrize("seed", range(12))
def test_random_stateful_functions_agree_with_plain_ones(device, seed):
    choose = random.Random(seed)
    body = "; ".join(choose.choices(STATEMENTS, k=5))
    source = f"def f(x, s, o, l):\n    global v\n    {body}\n    return x, s"
    between = choose.choices(STATEMENTS + ["pass"] * 20, k=8)

    def history(transform):
        def new(value):
            return nw.full(2, float(value), device=device)

        holder = type("Holder", (), {"__init__": lambda self, **parts: vars(self).update(parts)})
        state = {
            "nw": nw,
            "Holder": holder,
            "x": new(1),
            "v": new(2),
            "s": {"a": new(3), "b": new(4)},
            "l": [new(5)],
            "o": holder(w=new(6), flag=True, count=0, inner=holder(w=new(7))),
            "rng": nw.random.default_rng(seed, device),
            "host": random.Random(seed),
        }
        exec(source, state)
        f, seen = transform(state["f"]), []
        for step, statement in enumerate(between):
            result, given = f(new(step), state["s"], state["o"], state["l"])
            assert given is state["s"]
            exec(statement, state)
            o = state["o"]
            arrays = [result, state["v"], o.w, o.inner.w, *given.values(), *state["l"]]
            seen.append((nw.stack(arrays).numpy().copy(), list(given), o.flag, o.count))
        return seen

    for found, expected in zip(history(nw.compile), history(lambda f: f), strict=True):
        assert_same(put(found[0], "cpu"), expected[0])
        assert found[1:] == expected[1:], source
