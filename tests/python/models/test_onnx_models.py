"""Whole graphs, against ONNX Runtime and PyTorch."""

# A graph in ONNX's text syntax reads best with its signature on one line.
# ruff: noqa: E501

import subprocess
import warnings
from pathlib import Path

import numweft as nw
import pytest
import torch
from onnx_files import assert_agrees, kernels_of, parse, write
from support import assert_close, assert_same, normal, put

import numpy as np
import onnx


def export(module, inputs, folder, opset=17, **options):
    path = folder / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.from_numpy, inputs.values()))
        options |= {"input_names": list(inputs), "output_names": ["y"], "opset_version": opset}
        torch.onnx.export(module.eval(), tensors, path, dynamo=False, **options)
    return path


class Block(torch.nn.Module):
    def __init__(self, masking="added"):
        super().__init__()
        torch.manual_seed(0)
        self.masking = masking
        self.norm = torch.nn.LayerNorm(16)
        self.projection, self.last = torch.nn.Linear(16, 48), torch.nn.Linear(16, 16)
        torch.nn.init.normal_(self.norm.weight), torch.nn.init.normal_(self.norm.bias)

    def forward(self, x, mask):
        heads = self.projection(self.norm(x)).reshape(x.shape[0], x.shape[1], 3, 2, 8)
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        seen = mask[:, None, None, :]
        if self.masking == "library":
            y = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen > 0)
        elif self.masking == "filled":
            y = (q @ k.transpose(-1, -2) * 0.3).masked_fill(seen == 0, -torch.inf).softmax(-1) @ v
        else:
            y = (q @ k.transpose(-1, -2) / 3 + (1 - seen) * torch.finfo(x.dtype).min).softmax(
                -1
            ) @ v
        approximate = "tanh" if self.masking == "filled" else "none"
        y = self.last(y.transpose(1, 2).flatten(2))
        return x + torch.nn.functional.gelu(y, approximate=approximate)


def tokens(batch, length):
    mask = np.arange(length) <= length - 1 - np.arange(batch)[:, None]
    return {"x": normal(length, batch, length, 16), "mask": mask.astype("float32")}


def export_block(folder, masking="added"):
    axes = {name: {0: "batch", 1: "length"} for name in ["x", "mask"]}
    return export(Block(masking), tokens(2, 5), folder, 14, dynamic_axes=axes)


@pytest.mark.parametrize("masking", ["added", "filled", "library"])
def test_spelled_out_layers_reach_the_fused_kernels(device, masking, tmp_path):
    path = export_block(tmp_path, masking)
    assert {"Softmax", "ReduceMean"} <= {node.op_type for node in onnx.load(path).graph.node}
    model = nw.onnx.load(path, device)
    for size in [(2, 5), (3, 19)]:
        assert_agrees(model, path, tokens(*size))
    kernels = kernels_of(model, {name: put(x, device) for name, x in tokens(2, 5).items()})
    assert {"attention", "layer_norm"} <= set(kernels)
    assert any("gelu" in name for name in kernels)
    assert len(kernels) <= 8


def test_patterns_that_do_not_suit_their_shapes_run_as_they_are_written(device, tmp_path):
    text = """g (float[2,3,3] x, float[4,2,3,3] mask) => (float[2,3,3] a, float[4,2,3,3] b, float[2,3,3] c)
      <float two = {2}, float eps = {0.1}> {
      s = MatMul(x, x) p = Softmax<axis = 1>(s) a = MatMul(p, x)
      t = MatMul(x, x) u = Add(t, mask) q = Softmax(u) b = MatMul(q, x)
      squares = Pow(x, two) m = ReduceMean<axes = [1]>(squares) e = Add(m, eps) r = Sqrt(e) c = Div(x, r) }"""
    path = write(parse(text, 13), tmp_path)
    inputs = {"x": normal(0, 2, 3, 3), "mask": normal(1, 4, 2, 3, 3)}
    assert_agrees(nw.onnx.load(path, device), path, inputs)


def test_a_convolutional_network_at_two_sizes(device, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn
    module = layers.Sequential(
        *[layers.Conv2d(3, 8, 3, padding=1), layers.BatchNorm2d(8), layers.ReLU()],
        *[layers.MaxPool2d(3, 2, 1, ceil_mode=True), layers.Conv2d(8, 16, 2, padding="same")],
        *[layers.GroupNorm(4, 16), layers.SiLU(), layers.Upsample(scale_factor=2, mode="bilinear")],
        *[layers.ConvTranspose2d(16, 4, 3, 2, 1, 1), layers.Upsample(scale_factor=2)],
    )
    axes = {"x": {2: "height", 3: "width"}}
    path = export(module, {"x": normal(0, 2, 3, 8, 8)}, tmp_path, dynamic_axes=axes)
    model = nw.onnx.load(path, device)
    for size in [(8, 8), (11, 6)]:
        assert_agrees(model, path, {"x": normal(1, 2, 3, *size)}, 1e-4)
    assert any("group_norm" in name for name in kernels_of(model, {"x": normal(1, 2, 3, 8, 8)}))


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_stop_at_each_length(device, kind, gates, tmp_path):
    text = f"""g (float[T,3,4] x, int32[3] lengths) => (float[T,2,3,5] y, float[2,3,5] h) {{
      y, h = {kind}<direction = "bidirectional", hidden_size = 5, clip = 2.0>(x, w, r, b, lengths) }}"""
    weights = {"w": normal(0, 2, 5 * gates, 4), "r": normal(1, 2, 5 * gates, 5)}
    path = write(parse(text, **weights, b=normal(2, 2, 10 * gates)), tmp_path)
    inputs = {"x": normal(3, 6, 3, 4), "lengths": np.array([6, 1, 4], "int32")}
    assert_agrees(nw.onnx.load(path, device), path, inputs, 1e-4)


SPLIT = """g (float[N] x) => (float[M] y, float z) <float zero = {0}, int64[1] first = {0}> {
  positive = Greater(x, zero) places = NonZero(positive) flat = Squeeze(places, first)
  kept = Gather(x, flat) e = Exp(kept) y = Add(e, kept)
  total = ReduceSum<keepdims = 0>(x) rises = Greater(total, zero)
  z = If(rises) <
    then_branch = a () => (float n) { s = Size(y) n = Cast<to = 1>(s) },
    else_branch = b () => (float m) { m = Neg(total) }> }"""


def test_shapes_that_depend_on_values_split_the_plan(device, tmp_path):
    path = write(parse(SPLIT), tmp_path)
    model = nw.onnx.load(path, device)
    for x in [[1, -2, 3], [-1, -2, 1], [-1, -2, -3], [3, 2, 1], [1, -2, 3, 4]]:
        assert_agrees(model, path, {"x": np.array(x, "float32")})
    assert any("exp_add" in name for name in kernels_of(model, {"x": [1.0, 2.0]}))
    with pytest.raises(ValueError, match="NonZero does depends on values"):
        nw.compile(lambda x: model.run({"x": x}))(nw.ones(3, device=device))


LOOPS = {
    "counted": """g (float[2] x, int64 n) => (float[2] y, float[N,2] all) {
      y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] o) {
        d = Identity(c) f = Cast<to = 1>(i) m = Mul(v, x) w = Add(m, f) o = Neg(w) }> }""",
    "ending early": """g (float[2] x, int64 n) => (float[2] y) <bool yes = {1}, float most = {9}> {
      y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        a = Abs(v) w = Add(a, a) t = ReduceSum<keepdims = 0>(w) d = Less(t, most) }> }""",
    "growing": """g (float[2] x, int64 n) => (float[N] y) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[M] v) => (bool d, float[K] w) {
        d = Identity(c) w = Concat<axis = 0>(v, x) }> }""",
    "with a sequence": """g (float[2] x, int64 n) => (float[N,2] y, int64 k) {
      s = SequenceConstruct(x)
      t = Loop(n, "", s) <body = b (int64 i, bool c, seq(float[2]) v) => (bool d, seq(float[2]) w) {
        d = Identity(c) last = SequenceAt(v, i) next = Add(last, x) w = SequenceInsert(v, next) }>
      k = SequenceLength(t) y = ConcatFromSequence<axis = 0, new_axis = 1>(t) }""",
    "scanning": """g (float[2] x, int64 n) => (float[2] y, float[2,N] z)
      <int64 zero = {0}, int64 one = {1}, float half = {0.5}> {
      m = Add(n, one) r = Range(zero, m, one) items = Cast<to = 1>(r)
      y, z = Scan(x, items) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = b (float[2] v, float item) => (float[2] w, float[2] o) {
          large = Greater(item, half)
          w = If(large) <then_branch = p () => (float[2] e) { e = Add(v, item) },
                         else_branch = q () => (float[2] f) { f = Neg(v) }>
          o = Abs(w) }> }""",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_loops(device, kind, tmp_path):
    path = write(parse(LOOPS[kind]), tmp_path)
    model = nw.onnx.load(path, device)
    for count in [3, 7, 0]:
        assert_agrees(model, path, {"x": np.array([0.5, -0.25], "float32"), "n": np.array(count)})
    assert ("scan" in kernels_of(model, {"x": [1, 1], "n": 3})) == (kind == "counted")


def test_functions_are_expanded_with_their_attributes(tmp_path):
    text = """g (float[3] x) => (float[3] y) { a = local.Twice<slope = 0.5>(x) y = local.Leaky(a) }
      <domain: "local", opset_import: ["": 18, "local": 1]>
      Twice <slope> (x) => (y) { a = local.Leaky<slope: float = @slope>(x) y = local.Leaky<slope: float = @slope>(a) }
      <domain: "local", opset_import: ["": 18]>
      Leaky <slope: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    model = nw.onnx.load(write(parse(text), tmp_path))
    assert model.run({"x": [-16, 0, 2]})["y"].tolist() == [-1, 0, 2]


def test_operators_that_the_node_tests_leave_out(device, tmp_path):
    text = """g (float[2,3,9,8] x, float[3,5] r, float[4,9] m) => (float[3,3,2,3] a, float[4,N] b, float[2,3,H,W] c)
      <int64 two = {2}, int64 zero = {0}, float[4] scales = {1, 1, 1.5, 0.7}> {
      a = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, r)
      parts = SplitToSequence<axis = 1>(m, two) fewer = SequenceErase(parts, zero)
      each = SequenceMap(fewer) <body = f (float[4,K] p) => (float[4,K] q) { q = Softmax(p) }>
      b = ConcatFromSequence<axis = 1>(each)
      c = Resize<mode = "linear">(x, "", scales) }"""
    path = write(parse(text), tmp_path)
    regions = np.array([[0, 0, 0, 14, 16], [1, 3, 5, 9, 6], [1, 12, 2, 30, 9]], "float32")
    inputs = {"x": normal(0, 2, 3, 9, 8), "r": regions, "m": normal(1, 4, 9)}
    assert_agrees(nw.onnx.load(path, device), path, inputs)


def test_random_operators_draw_anew_in_each_run_and_follow_their_seeds(device, tmp_path):
    text = """g (float[4000] x, float[1,2] logits) => (float[4000] n, float[4000] u, float[4000] b, int32[1,4000] m, float[4000] d)
      <float ratio = {0.75}, bool yes = {1}> {
      n = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(x)
      u = RandomUniform<low = 1.0, high = 2.0, shape = [4000], seed = 2.0>()
      b = Bernoulli<seed = 3.0>(x) m = Multinomial<sample_size = 4000, seed = 4.0>(logits)
      d = Dropout<seed = 5>(x, ratio, yes) }"""
    path = write(parse(text), tmp_path)
    inputs = {"x": np.full(4000, 0.25, "float32"), "logits": np.log([[0.2, 0.8]], dtype="float32")}
    model = nw.onnx.load(path, device)
    first, second, again = (
        model.run(inputs),
        model.run(inputs),
        nw.onnx.load(path, device).run(inputs),
    )
    for name, mean, deviation in [
        ("n", 3, 2),
        ("u", 1.5, 0.289),
        ("b", 0.25, 0.433),
        ("m", 0.8, 0.4),
        ("d", 0.25, 0.433),
    ]:
        drawn = first[name].numpy()
        assert_close(np.array([drawn.mean(), drawn.std()]), [mean, deviation], 0, deviation / 15)
        assert_same(again[name], drawn)
        assert (second[name].numpy() != drawn).any()


def test_gradients_are_pytorchs(device, tmp_path):
    module, inputs = Block(), tokens(2, 5)
    model = nw.onnx.load(export(module, inputs, tmp_path, 14, do_constant_folding=False), device)
    module(*map(torch.from_numpy, inputs.values())).square().sum().backward()
    given = {name: put(x, device) for name, x in inputs.items()}
    gradient = nw.grad(lambda model: nw.sum(model.run(given)["y"] ** 2))
    for weight in model.weights.values():
        weight.requires_grad = True
    nw.sum(model.run(given)["y"] ** 2).backward()
    by_backward = {name: weight.grad for name, weight in model.weights.items()}
    for weight in model.weights.values():
        weight.requires_grad = False
    for found in [by_backward, gradient(model).weights, nw.compile(gradient)(model).weights]:
        assert set(found) == set(module.state_dict())
        for name, weight in module.named_parameters():
            assert_close(found[name], weight.grad.numpy(), 1e-3, 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.08)])
def test_a_narrowed_model_keeps_its_masks_finite(device, dtype, tolerance, tmp_path):
    model, inputs = nw.onnx.load(export_block(tmp_path), device), tokens(3, 7)
    narrow = model.astype(dtype)
    assert {x.dtype.name for x in [*narrow.weights.values(), *narrow.inputs]} == {dtype}
    found = narrow.run(inputs)["y"]
    assert found.dtype.name == dtype
    assert_close(found, model.run(inputs)["y"].numpy(), tolerance, tolerance)


def test_changed_weights_are_used_and_outputs_share_nothing(device, tmp_path):
    text = """g (float[2] x) => (float[2] y, float[2] same, float[2] v, int64[1] size, float[2] twin) {
      y = Mul(x, w) same = Identity(x) v = Identity(w) size = Shape(x) twin = Identity(y) }"""
    model = nw.onnx.load(write(parse(text, w=np.array([2, 3], "float32")), tmp_path), device)
    x = nw.ones(2, device=device)
    for _ in range(2):
        outputs = model.run({"x": x})
        for output, expected in zip(
            outputs.values(), [[2, 3], [1, 1], [2, 3], [2], [2, 3]], strict=True
        ):
            assert output.tolist() == expected
            output[...] = 0
    compiled = nw.compile(lambda x: model.run({"x": x})["y"])
    assert compiled(x).tolist() == [2, 3]
    model.weights["w"] += 1
    assert model.run({"x": x})["y"].tolist() == compiled(x).tolist() == [3, 4]
    model.weights["w"] = 5 * x
    assert model.run({"x": x})["y"].tolist() == compiled(x).tolist() == [5, 5]
    assert model.run({"x": x}, {"w": 7 * x})["y"].tolist() == [7, 7]


def test_threads_share_a_model(tmp_path, on_four_threads):
    model = nw.onnx.load(write(parse(SPLIT), tmp_path))

    def job(index):
        for length in range(1, 20):
            x = normal(index, length)
            assert_close(model.run({"x": x})["y"], np.exp(x[x > 0]) + x[x > 0])

    on_four_threads(job)


def test_the_command(device, tmp_path):
    path, inputs = export_block(tmp_path), tokens(2, 3)
    for name, x in inputs.items():
        np.save(tmp_path / f"{name}.npy", x)

    def run(*arguments):
        command = [Path(nw.__file__).with_name("numweft"), "run", path, "--device", device]
        return subprocess.run(
            [*command, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )

    assert "input   mask: float32 [batch, length]\n" in run().stdout
    assert run("x=x.npy", "mask=mask.npy", "-o", "out.npz").returncode == 0
    expected = Block()(*map(torch.from_numpy, inputs.values())).detach().numpy()
    assert_close(np.load(tmp_path / "out.npz")["y"], expected, 1e-5, 1e-5)
    failed = run("x=x.npy", "-o", "out.npz")
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert 'the input "mask" is missing' in failed.stderr


def test_a_reshaped_constant_is_not_handed_out(device, tmp_path):
    text = "g (int64[N] shape) => (int64[] y) <int64[2] c = {1, 2}> { y = Reshape(c, shape) }"
    model = nw.onnx.load(write(parse(text), tmp_path), device)
    model.run({"shape": [2]})["y"][...] = 0
    assert model.run({"shape": [2]})["y"].tolist() == [1, 2]


def test_a_compiled_function_tells_models_with_like_weights_apart(tmp_path):
    run = nw.compile(lambda model, x: model.run({"x": x})["y"])
    for name, expected in [("Add", 5), ("Mul", 6), ("Sub", -1)]:
        text = f"g (float[1] x) => (float[1] y) {{ y = {name}(x, w) }}"
        model = nw.onnx.load(write(parse(text, w=np.array([3], "float32")), tmp_path))
        assert run(model, nw.full(1, 2.0)).item() == expected


def test_an_optimiser_fine_tunes_a_model(device, tmp_path):
    model, inputs = nw.onnx.load(export_block(tmp_path), device), tokens(2, 5)
    slopes = nw.value_and_grad(lambda model: nw.mean(model.run(inputs)["y"] ** 2))
    optimizer = nw.optim.Adam(model, lr=0.02)
    losses = []
    for _ in range(8):
        loss, gradients = slopes(model)
        optimizer.step(gradients)
        losses.append(loss.item())
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.95 * losses[0]


def test_a_row_that_a_finite_mask_hides_is_still_a_mean(device, tmp_path):
    path, inputs = export_block(tmp_path), tokens(2, 5)
    inputs["mask"][1] = 0
    assert_agrees(nw.onnx.load(path, device), path, inputs)
