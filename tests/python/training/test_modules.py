import dataclasses

import numweft as nw
import pytest
import torch
from against_pytorch import assert_near
from numweft import nn, optim
from support import assert_close, assert_same, normal, put, wide

import numpy as np

LAYERS = {
    "linear": (lambda n: n.Linear(5, 3), (2, 4, 5)),
    "no bias": (lambda n: n.Linear(5, 3, False), (5,)),
    "conv1d": (lambda n: n.Conv1d(4, 6, 3, 2, 1, groups=2), (2, 4, 9)),
    "conv2d": (lambda n: n.Conv2d(3, 4, (3, 2), padding=(2, 1), dilation=2), (2, 3, 7, 6)),
    "reflect": (lambda n: n.Conv2d(2, 2, (2, 3), 1, "same", padding_mode="reflect"), (1, 2, 5, 5)),
    "circular": (lambda n: n.Conv1d(2, 2, 3, padding=2, padding_mode="circular"), (2, 5)),
    "conv3d": (lambda n: n.Conv3d(2, 3, 2, padding=1), (2, 2, 3, 4, 3)),
    "batch norm": (lambda n: n.BatchNorm2d(3, momentum=0.3), (4, 3, 2, 5)),
    "cumulative": (lambda n: n.BatchNorm1d(3, momentum=None, affine=False), (6, 3)),
    "untracked": (lambda n: n.BatchNorm3d(2, track_running_stats=False), (2, 2, 2, 2, 2)),
    "layer norm": (lambda n: n.LayerNorm((3, 4), bias=False), (2, 3, 4)),
    "bare norm": (lambda n: n.LayerNorm((3, 4), 0.1, False), (2, 3, 4)),
    "rms norm": (lambda n: n.RMSNorm(6), (3, 6)),
    "group norm": (lambda n: n.GroupNorm(2, 6), (2, 6, 5)),
    "network": (
        lambda n: n.Sequential(
            n.Sequential(n.Conv2d(1, 2, 3), n.ReLU(), n.MaxPool2d(2, ceil_mode=True)),
            *(n.SiLU(), n.Flatten(), n.Identity(), n.Linear(18, 4), n.GELU("tanh")),
        ),
        (3, 1, 7, 7),
    ),
}
SCALE = 1.0


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 4, padding_idx=-1)
        self.blocks = [{"norm": nn.BatchNorm1d(4)}, nn.Linear(4, 4)]
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.words.weight
        self.gain = nn.Parameter(2.0)
        self.register_buffer("shift", nw.ones(4), persistent=False)

    def forward(self, tokens):
        x = self.blocks[1](self.blocks[0]["norm"](self.words(tokens)))
        return self.head(x * self.gain + self.shift) * SCALE


def tied(device):
    nn.manual_seed(0)
    return Tied().to_device(device), nw.asarray([0, 6, 3, 3, 1], device=device)


def loss_of(model, tokens):
    return nn.cross_entropy(model(tokens), tokens)


@pytest.mark.parametrize("name", LAYERS)
def test_a_state_dict_of_pytorch_gives_its_results_and_gradients(device, name):
    make, shape = LAYERS[name]
    torch.manual_seed(0)
    ours, theirs = make(nn).to_device(device), make(torch.nn)
    for x in theirs.parameters():
        torch.nn.init.normal_(x)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    theirs.double()
    for seed, is_training in enumerate([True, True, False]):
        x = nn.Parameter(put(normal(seed, *shape), device))
        y = torch.tensor(wide(x), requires_grad=True)
        found, expected = ours.train(is_training)(x), theirs.train(is_training)(y)
        assert_near(found, expected, "float32")
        cotangent = normal(9, *found.shape)
        found.backward(put(cotangent, device))
        expected.backward(torch.tensor(wide(cotangent)))
        for a, b in zip([x, *ours.parameters()], [y, *theirs.parameters()], strict=True):
            assert_near(a.grad, b.grad, "float32")
    for a, b in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        assert_close(a, b.numpy(), atol=1e-6)


def test_initial_values_have_pytorchs_distributions_and_follow_the_seed(device):
    def make(n, **where):
        layers = [n.Linear(50, 400, **where), n.Conv2d(8, 400, 3, groups=2, **where)]
        return n.Sequential(*layers, n.Embedding(99, 99, **where), n.BatchNorm2d(3, **where))

    nn.manual_seed(1)
    torch.manual_seed(1)
    ours = make(nn, device=device).state_dict()
    for name, x in make(torch.nn).state_dict().items():
        expected = np.quantile(x.numpy(), [0.02, 0.25, 0.5, 0.75, 0.98])
        spread = 0.1 * np.ptp(expected)
        assert_close(
            np.quantile(wide(ours[name]), [0.02, 0.25, 0.5, 0.75, 0.98]), expected, 0, spread
        )
    nn.manual_seed(1)
    assert_same(make(nn, device=device)[1].weight, ours["1.weight"].numpy())


def test_names_and_ties_survive_conversions(device):
    model, tokens = tied(device)
    stale = optim.SGD(model.parameters())
    model.requires_grad_(False).gain.requires_grad = True
    assert model.astype("bfloat16") is model
    names = ["gain", "words.weight", "blocks.0.norm.weight", "blocks.0.norm.bias"]
    assert list(dict(model.named_parameters())) == [*names, "blocks.1.weight", "blocks.1.bias"]
    assert [x.requires_grad for x in model.parameters()] == [True] + [False] * 5
    assert model.head.weight is model.words.weight
    state = model.state_dict()
    assert ("head.weight" in state, "shift" in state) == (True, False)
    assert {x.dtype for x in state.values()} == {nw.bfloat16, nw.int64}
    assert model(tokens).dtype == nw.bfloat16
    with pytest.raises(ValueError, match="must come before the optimiser"):
        stale.step()


def test_the_padding_row_starts_at_zero_and_has_no_gradient(device):
    table = nn.Embedding(3, 2, 1, device=device)
    nw.sum(table(nw.asarray([1, 2, 2], device=device))).backward()
    assert (table.weight[1].tolist(), table.weight.grad[:, 0].tolist()) == ([0, 0], [0, 0, 2])


def test_a_state_dict_that_does_not_fit_is_named_and_changes_nothing():
    model, _ = tied("cpu")
    before = {name: x.copy() for name, x in model.state_dict().items()}
    state = {name: x + 1 for name, x in before.items() if "bias" not in name}
    wrong = {"other": nw.ones(1), "gain": nw.ones(1), "head.weight": nw.ones((7, 4), dtype="int8")}
    pattern = (
        r"(?s)missing: blocks.0.norm.bias, blocks.1.bias.*other.*gain is .*head.weight is int8"
    )
    with pytest.raises(ValueError, match=pattern):
        model.load_state_dict(state | wrong)
    with pytest.raises(ValueError, match="gain is"):
        model.load_state_dict(state | wrong, strict=False)
    for name, x in model.state_dict().items():
        assert_same(x, before[name].numpy())
    left = model.load_state_dict(state | {"note": "text"}, strict=False)
    assert left == (["blocks.0.norm.bias", "blocks.1.bias"], ["note"])
    assert model.gain.item() == 3


def test_grad_of_a_module_is_a_module_of_what_backward_finds(device):
    model, tokens = tied(device)
    with nw.no_grad():
        gradients = nw.grad(loss_of)(model, tokens)
    loss_of(model, tokens).backward()
    assert gradients.head.weight is gradients.words.weight
    for found, x in zip(gradients.parameters(), nw.tree.leaves(model), strict=True):
        assert_close(found, x.grad.numpy(), atol=1e-6)
    assert model.blocks[0]["norm"].num_batches_tracked.item() == 2
    moved = nw.tree.map(nw.subtract, model, gradients)
    optim.SGD(model.parameters(), 1.0).step(gradients)
    assert_close(moved.gain, model.gain.numpy())
    with pytest.raises(ValueError, match="a module's buffers"):
        nw.tree.map(nw.add, model, tied(device)[0])


def test_a_module_may_hold_quantised_weights_beside_an_adapter(device):
    def make():
        model = nn.Sequential(nn.Linear(32, 3), nn.Linear(3, 2, bias=False))
        model[0].weight = nw.quantize(model[0].weight, "q8_0")
        return model.to_device(device).astype("float16")

    model, other, x = make(), make(), put(normal(0, 4, 32, dtype="float16"), device)
    assert list(dict(model.named_parameters())) == ["0.bias", "1.weight"]
    other.load_state_dict(model.state_dict())
    assert_same(other(x), model(x).numpy())
    gradients = nw.grad(lambda model: nw.sum(model(x)))(model)
    assert gradients[0].weight is model[0].weight
    assert_close(gradients[1].weight[0], wide(model[0](x)).sum(0), atol=0.01)
    formats = [nw.quantize(nw.ones((1, 256)), name) for name in ("q4_0", "q4_k")]
    with pytest.raises(ValueError, match="format of quantised"):
        nw.tree.map(nw.maximum, *formats)


def test_vmap_runs_an_ensemble_of_modules(device):
    models = [nn.Sequential(nn.Linear(3, 2, device=device), nn.ReLU()) for _ in range(4)]
    stacked, x = nw.tree.map(lambda *x: nw.stack(x), *models), put(normal(0, 5, 3), device)
    found = nw.vmap(lambda model, x: model(x), (0, None))(stacked, x)
    assert_close(found, np.stack([model(x).numpy() for model in models]), atol=1e-6)


def test_transforms_take_dataclasses_and_sparse_arrays(device):
    @dataclasses.dataclass
    class Line:
        slope: object
        offset: object

    x = nw.asarray([1.0, 2.0], device=device)
    found = nw.grad(lambda line: nw.sum(line.slope * x + line.offset))(Line(x, x[0]))
    assert (found.slope.tolist(), found.offset.item()) == ([1, 2], 2)
    lines = nw.vmap(lambda line: Line(line.offset, line.slope * 2), (Line(0, None),))(Line(x, x))
    assert (lines.slope.tolist(), lines.offset.tolist()) == ([[1, 2], [1, 2]], [2, 4])
    matrix = nw.sparse.csr_array(nw.asarray([[0.0, 2.0], [3.0, 0.0]], device=device))
    assert nw.grad(lambda a: nw.sum(a @ x))(matrix).toarray().tolist() == [[0, 2], [1, 0]]


def test_a_compiled_training_step_is_traced_once(device):
    def train(wrap):
        model, tokens = tied(device)
        optimizer = optim.SGD(model.parameters(), optim.warmup_cosine(0.1, 1, 9), momentum=0.5)

        @wrap
        def step(tokens):
            optimizer.zero_grad()
            loss = loss_of(model, tokens)
            loss.backward()
            optim.clip_grad_norm(model.parameters(), 1.0)
            optimizer.step()
            return nw.stop_gradient(loss)

        losses = [step(nw.roll(tokens, i)).item() for i in range(4)]
        return losses, model.state_dict(), getattr(step, "traces", 1)

    found, expected = train(lambda f: nw.compile(f, strict=True)), train(lambda f: f)
    assert found[0] == pytest.approx(expected[0], 1e-5)
    assert (found[0][-1] < found[0][0], found[2]) == (True, 1)
    for name, x in expected[1].items():
        assert_close(found[1][name], x.numpy(), atol=1e-5)


def test_a_compiled_function_may_take_and_make_modules(device):
    @nw.no_grad()
    def descend(model, x):
        gradients = nw.grad(lambda model: nw.sum(model(x)))(model)
        return nw.tree.map(nw.subtract, model, gradients)

    step, x = nw.compile(descend, strict=True), nw.ones(2, device=device)
    model = first = nn.Linear(2, 1, device=device).requires_grad_(False)
    for _ in range(6):
        model = step(model, x)
    assert_close(model.weight, first.weight.numpy() - 6)
    assert step.traces <= 2


def test_compile_sees_modes_and_what_forward_names(device, monkeypatch):
    model, tokens = tied(device)
    run = nw.compile(nw.no_grad()(model), strict=True)
    for change in (model.train, model.eval, lambda: monkeypatch.setitem(globals(), "SCALE", 3.0)):
        change()
        assert_close(run(tokens), model(tokens).numpy(), atol=1e-5)


def test_dropout_draws_new_masks_in_transforms_until_eval(device):
    def masks():
        nn.manual_seed(3)
        model = nn.Sequential(nn.Linear(1, 1, device=device), nn.Dropout(0.25))
        x = nw.ones(4000, device=device)
        slope = nw.compile(nw.grad(lambda both: nw.sum(both[0][1](both[1]))))
        with nw.no_grad():
            return model, x, np.stack([slope((model, x))[1].numpy() for _ in range(3)])

    model, x, found = masks()
    assert_same(masks()[2], found)
    assert np.mean(found == 0, axis=1) == pytest.approx([0.25] * 3, abs=0.03)
    assert len({mask.tobytes() for mask in found}) == 3
    assert model.eval()[1](x) is x


def test_bad_arguments_are_refused():
    for error, words, call in [
        (ValueError, "3 groups do not divide", lambda: nn.Conv2d(4, 6, 1, groups=3)),
        (ValueError, "kernel_size is", lambda: nn.Conv2d(4, 6, (1, 2, 3))),
        (ValueError, "padding_mode", lambda: nn.Conv1d(1, 1, 1, padding_mode="edge")),
        (ValueError, r"ends in \(3,\)", lambda: nn.LayerNorm(3, 1, False)(nw.ones(4))),
        (ValueError, "takes 4 axes", lambda: nn.BatchNorm2d(2)(nw.ones((2, 2)))),
        (ValueError, "p is 2", lambda: nn.Dropout(2)),
        (TypeError, "item 0 is a list", lambda: nn.Sequential([nn.ReLU()])),
        (TypeError, "real floating", lambda: nn.Linear(1, 1).astype("int8")),
        (NotImplementedError, "no forward", lambda: nn.Module()(1)),
    ]:
        with pytest.raises(error, match=words):
            call()
