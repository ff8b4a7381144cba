import copy
import pickle

import numweft as nw
import pytest
import torch
from numweft import nn, optim
from support import assert_close, assert_same, kernels, normal, put, wide

import numpy as np

SHAPES = [(5, 7), (), (0, 3), (33,), (2, 3, 4)]
CASES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.05}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.2, "amsgrad": True}),
    ("AdamW", {"lr": 0.05}),
    ("AdamW", {"lr": 0.05, "betas": (0.8, 0.9999), "weight_decay": 0.3, "maximize": True}),
]


def parameters(device, dtype="float32"):
    """The last one lies transposed in memory."""
    arrays = [put(normal(i, *shape, dtype=dtype), device) for i, shape in enumerate(SHAPES)]
    arrays[-1] = arrays[-1].T.copy().T
    for x in arrays:
        x.requires_grad = True
    return arrays


def gradients(step, device, dtype="float32"):
    return [put(normal(10 * step + i, *s, dtype=dtype), device) for i, s in enumerate(SHAPES, 50)]


def twins(arrays):
    return [torch.tensor(wide(x), requires_grad=True) for x in arrays]


def step_twins(optimizer, arrays, given):
    for x, gradient in zip(arrays, given, strict=True):
        x.grad = None if gradient is None else torch.tensor(wide(gradient))
    optimizer.step()


def assert_agree(ours, theirs, tolerance=2e-6):
    for x, y in zip(ours, theirs, strict=True):
        assert_close(x, y.detach().numpy(), rtol=tolerance, atol=tolerance)


def assert_identical(first, second):
    for x, y in zip(nw.tree.leaves(first), nw.tree.leaves(second), strict=True):
        assert_same(x, y.numpy())


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_steps_agree_with_pytorch(device, name, options, dtype):
    ours = parameters(device, dtype)
    theirs = twins(ours)
    optimizer = getattr(optim, name)(ours, **options)
    peer = getattr(torch.optim, name)(theirs, **options)
    for step in range(6):
        given = gradients(step, device, dtype)
        # A parameter without a gradient falls behind in its count of steps.
        given[step % 4] = None
        for x, gradient in zip(ours, given, strict=True):
            x.grad = gradient
        optimizer.step()
        optimizer.zero_grad()
        step_twins(peer, theirs, given)
    assert all(x.grad is None for x in ours)
    if dtype == "bfloat16":
        masters = [optimizer.state_dict()[f"state.{i}.master"] for i in range(len(ours))]
        assert_identical(ours, [x.astype(dtype) for x in masters])
        ours = masters
    assert_agree(ours, theirs, 1e-13 if dtype == "float64" else 2e-6)


def test_groups_and_schedules_agree_with_pytorch(device):
    def groups(arrays):
        return [{"params": arrays[:2], "weight_decay": 0.0}, {"params": iter(arrays[2:])}]

    def factor(step):
        return step / 2 if step < 2 else 0.1 + 0.45 * (1 + np.cos(np.pi * min(step - 2, 4) / 4))

    ours = parameters(device)
    theirs = twins(ours)
    optimizer = optim.AdamW(groups(ours), optim.warmup_cosine(0.1, 2, 6, 0.01), weight_decay=0.5)
    peer = torch.optim.AdamW(groups(theirs), 0.1, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.LambdaLR(peer, factor)
    step = nw.compile(optimizer.step, strict=True)
    for i in range(8):
        step(gradients(i, device))
        step_twins(peer, theirs, gradients(i, device))
        schedule.step()
    assert step.traces == 1
    assert_agree(ours, theirs)


def test_a_compiled_step_follows_changes_of_the_rate(device):
    w, rate = nw.zeros(3, device=device), nw.asarray(1.0, device=device)
    optimizer = optim.SGD([w], rate)
    step = nw.compile(lambda w: optimizer.step([nw.ones_like(w)]) or w + 0, strict=True)
    step(w)
    rate[...] = 2
    assert (step(w).tolist(), step.traces) == ([-3] * 3, 1)
    optimizer.param_groups[0]["lr"] = 4.0
    assert step(w).tolist() == [-7] * 3
    optimizer.param_groups[0]["lr"] = lambda count: 8 * (count == 3)
    assert step(w).tolist() == step(w).tolist() == [-15] * 3


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_step_passes_over_each_parameter_once(device, is_compiled):
    ours = [nw.ones(5000 + i, dtype="bfloat16", device=device) for i in range(4)]
    optimizer, given = optim.AdamW(ours), [x.copy() for x in ours]
    step = nw.compile(optimizer.step, strict=True) if is_compiled else optimizer.step
    # The two other launches count the steps.
    assert sum(row.launches for row in kernels(lambda: step(given))) <= len(ours) + 2


def test_small_updates_add_up_in_the_master_copy_and_writes_are_not_lost(device):
    w = nw.ones(2, dtype="bfloat16", device=device)
    optimizer = optim.SGD([w], 2.0**-10)
    for _ in range(8):
        optimizer.step([nw.ones(2, device=device)])
    assert w.tolist() == [1 - 2**-7] * 2
    w[0] = 5
    optimizer.step([nw.zeros(2, device=device)])
    assert w.tolist() == [5, 1 - 2**-7]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_training_resumes_bit_for_bit(device, dtype, tmp_path):
    def start():
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 2))
        model.astype(dtype).to_device(device)
        return model, optim.AdamW(model.parameters(), optim.warmup_cosine(0.1, 2, 8))

    def train(model, optimizer, steps):
        for step in steps:
            nw.mean(model(put(normal(step, 6, 4, dtype=dtype), device)) ** 2).backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict(), optimizer.state_dict()

    first, second = start(), start()
    path = tmp_path / "checkpoint.safetensors"
    nw.save(path, dict(zip(["model", "optimizer"], train(*first, range(3)), strict=True)))
    stored = nw.load(path)
    second[1].load_state_dict(stored, prefix="optimizer.")
    second[0].load_state_dict(stored, prefix="model.")
    copies = [second, pickle.loads(pickle.dumps(first)), copy.deepcopy(first)]
    expected = train(*first, range(3, 6))
    for other in copies:
        assert_identical(train(*other, range(3, 6)), expected)


def test_a_step_with_a_bad_gradient_is_skipped_without_reading_back(device):
    def make():
        w = nn.Parameter(nw.ones(3, dtype="bfloat16", device=device))
        optimizer = optim.Adam([w], lambda step: 0.5**step)

        def step(x):
            nw.sum(w * x).backward()
            optimizer.step(skip=~nw.isfinite(optim.clip_grad_norm([w], 1.0)))
            optimizer.zero_grad()

        return w, optimizer, nw.compile(step, strict=True)

    found = []
    for batches in ([1, np.nan, 2, np.inf], [1, 2]):
        w, optimizer, step = make()
        for value in batches:
            step(nw.full(3, float(value), device=device))
        found.append([w, optimizer.state_dict()])
        assert (step.traces, optimizer.state_dict()["step"].item()) == (1, 2)
    assert_identical(*found)


@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (2, 1), (0.5, np.inf), (1, 3.5)])
def test_clipping_agrees_with_pytorch(device, limit, order):
    ours, given = parameters(device), gradients(0, device)
    del ours[2], given[2]
    theirs = twins(ours)
    for x, y, gradient in zip(ours[1:], theirs[1:], given[1:], strict=True):
        x.grad, y.grad = gradient.copy(), torch.tensor(wide(gradient))
    expected = torch.nn.utils.clip_grad_norm_(theirs, limit, order)
    clipped, norm = optim.clip_by_global_norm({"all": given[1:]}, limit, order)
    assert_agree([optim.clip_grad_norm(ours, limit, order), norm], [expected] * 2)
    for found in ([x.grad for x in ours[1:]], clipped["all"]):
        assert_agree(found, [y.grad for y in theirs[1:]])


def test_gradients_are_matched_by_their_places(device):
    weights = {"z": nw.zeros(1, device=device), "a": [nw.ones(1, device=device), None]}
    optimizer = optim.SGD(weights, 1.0)
    # Each gradient is the other parameter, which the step overwrites.
    optimizer.step({"a": [weights["z"], None], "z": weights["a"][0]})
    assert (weights["z"].item(), weights["a"][0].item()) == (-1, 1)
    with pytest.raises(ValueError, match=r"not a tree like the parameters, as .*\['b'\]"):
        optimizer.step({"b": [weights["z"]], "z": weights["z"]})
    with pytest.raises(ValueError, match="not a tree like the parameters"):
        optim.SGD([weights["z"], weights["a"][0]]).step(weights)


def test_a_backward_pass_notices_a_step_before_it():
    w = nn.Parameter([1.0])
    loss = nw.sum(w * w)
    optim.SGD([w]).step([nw.ones(1)])
    with pytest.raises(ValueError, match=r"overwritten|written|changed"):
        loss.backward()


def test_a_state_that_does_not_fit_is_named_and_changes_nothing():
    optimizer = optim.Adam(parameters("cpu"))
    state = {name: x + 1 for name, x in optimizer.state_dict().items()}
    del state["state.0.exp_avg"], state["state.1.step"]
    state |= {"state.9.step": nw.zeros(()), "state.3.exp_avg_sq": nw.zeros(32)}
    pattern = r"(?s)state.0.exp_avg, state.1.step.*state.9.step.*state.3.exp_avg_sq .*\(32,\)"
    with pytest.raises(ValueError, match=pattern):
        optimizer.load_state_dict(state)
    assert not any(nw.any(x) for x in optimizer.state_dict().values())


def test_bad_arguments_are_refused_before_anything_changes():
    w, v = nn.Parameter([1.0, 2.0]), nw.ones(3)
    for error, words, call in [
        (ValueError, "no parameters", lambda: optim.SGD([])),
        (ValueError, "0 and 2 share", lambda: optim.SGD([v, w, v[1:]])),
        (ValueError, "was computed from", lambda: optim.SGD([w.astype("float16")])),
        (TypeError, "parameter 0 is int64", lambda: optim.SGD([nw.arange(3)])),
        (TypeError, "not a ndarray", lambda: optim.SGD([np.ones(3)])),
        (ValueError, "lr is -1", lambda: optim.SGD([w], -1)),
        (ValueError, "lr is nan", lambda: optim.Adam([w], np.nan)),
        (TypeError, "for lr", lambda: optim.Adam([w], "fast")),
        (ValueError, "a beta is 1", lambda: optim.Adam([w], betas=(0.9, 1))),
        (ValueError, "with nesterov", lambda: optim.SGD([w], nesterov=True)),
        (ValueError, "none of the parameters", lambda: optim.SGD([v]).step()),
        (ValueError, "1 gradients were given for 2", lambda: optim.SGD([w, v]).step([w])),
        (ValueError, r"gradient 1 has shape \(2,\)", lambda: optim.SGD([w, v]).step([w, w])),
        (ValueError, "no derivative", lambda: nw.grad(lambda x: optim.SGD([v]).step([x]))(v + 1)),
        (ValueError, "lr has shape", lambda: optim.SGD([w], v).step([w])),
        (TypeError, "skip is float32", lambda: optim.SGD([w]).step([w], skip=v[0])),
        (ValueError, "clip_by_global_norm", lambda: optim.clip_grad_norm([v], 1)),
        (ValueError, "warmup_steps is 5", lambda: optim.warmup_cosine(1, 5, 4)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert (w.tolist(), v.tolist()) == ([1, 2], [1, 1, 1])
