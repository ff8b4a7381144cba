"""Kernels and products of the user's own."""

import re
from pathlib import Path

import numweft as nw
import pytest
from support import assert_same, put, whole

import numpy as np

CUDA_SOURCE = """
extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""
WGSL_SOURCE = """
@group(0) @binding(0) var<uniform> a: f32;
/* @group(0) @binding(1) var<uniform> old: i32; /* nested */ */
@binding(1) @group(0)
var<storage> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y : array<f32>; // @binding(2) var<uniform> y: f32
@group(0) @binding(3) var<uniform> n: u32;

@compute @workgroup_size(64)
fn axpy(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < n && id.x < arrayLength(&y)) { y[id.x] += a * x[id.x]; }
}"""


def kernel_on(gpu, edit=lambda source: source, name="axpy"):
    if gpu.startswith("webgpu"):
        kernel = nw.webgpu.Kernel(edit(WGSL_SOURCE), name, device=gpu)
        return lambda *arguments, grid=16: kernel(*arguments, grid=grid)
    kernel = nw.cuda.Kernel(edit(CUDA_SOURCE), name, device=gpu)
    return lambda *arguments, grid=16: kernel(*arguments, grid=grid, block=64)


def test_a_kernel_runs_in_order_with_the_library(gpu):
    axpy = kernel_on(gpu, lambda source: "\ufeff" + source.replace("\n", "\r\n"))
    a = whole(0, 1000)
    x, y = put(a, gpu), nw.zeros(1000, device=gpu)
    with nw.Stream(gpu):
        for _ in range(5):
            axpy(2, x + 1, y, 1000)
            y *= 2
    assert_same(y, 124 * (a + 1))


def test_a_kernel_is_a_step_of_a_plan(gpu):
    axpy = kernel_on(gpu)

    def twice(x, y):
        total = nw.zeros_like(x)
        axpy(2, x + 1, total, 1000)
        axpy(3, total * total, y, 1000)
        return total - y

    compiled = nw.compile(twice, strict=True)
    for seed in range(3):
        a, b = whole(seed, 1000), whole(seed + 9, 1000)
        y = put(b, gpu)
        assert_same(compiled(put(a, gpu), y), 2 * (a + 1) - b - 12 * (a + 1) ** 2)
        assert_same(y, b + 12 * (a + 1) ** 2)
    assert compiled.traces == 1


def test_a_kernel_takes_views_of_one_array(gpu):
    x = nw.arange(8.0, device=gpu)
    kernel_on(gpu)(10.0, x[:3], x[5:], 3)
    assert x.tolist() == [0, 1, 2, 3, 4, 5, 16, 27]


def test_a_kernel_writes_one_view_through_two_arguments(gpu):
    x = nw.arange(4.0, device=gpu)
    writable = kernel_on(gpu, lambda text: text.replace("<storage>", "<storage, read_write>"))
    writable(10.0, x[1:], x[1:], 3)
    assert x.tolist() == [0, 11, 22, 33]


def test_a_compile_error_carries_the_log(gpu):
    with pytest.raises(ValueError, match="misspelt"):
        kernel_on(gpu, lambda source: source.replace("a * x", "misspelt * x"))
    with pytest.raises(ValueError, match="absent"):
        kernel_on(gpu, name="absent")
    with pytest.raises(ValueError, match="not the name of a function"):
        kernel_on(gpu, name="axpy)>; //")


def test_bad_arguments_are_named_and_change_nothing(gpu):
    axpy = kernel_on(gpu)
    x, y = nw.ones(4, device=gpu), nw.zeros(4, device=gpu)
    for call, error, message in [
        (lambda: axpy(1, x, y), TypeError, "takes 4 arguments, not 3"),
        (lambda: axpy(1, 2, y, 4), TypeError, "argument 1 must be an array"),
        (lambda: axpy(1, x, y, 0.5), TypeError, "argument 3 must be uint32"),
        (lambda: axpy(1, x, y, -1), ValueError, "uint32"),
        (lambda: axpy(1, x.astype(nw.int32), y, 4), TypeError, "array of float32, not of int32"),
        (lambda: axpy(1, x[::2], y, 2), ValueError, "argument 1 is not contiguous"),
        (lambda: axpy(1, nw.ones(4), y, 4), ValueError, "an array is on cpu"),
        (lambda: axpy(1, x, nw.broadcast_to(y, (1, 4)), 4), ValueError, "read-only"),
        (lambda: axpy(1, x, y, 4, grid=(1, 70000)), ValueError, "the grid is"),
        (lambda: nw.grad(lambda x: axpy(1, x, y, 4))(x), ValueError, "custom_vjp"),
        (lambda: nw.fori_loop(0, 2, lambda i, c: axpy(1, x, y, 4), 0), ValueError, "the body of"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert y.tolist() == [0] * 4


def test_custom_vjp_gives_a_kernel_its_derivative(gpu):
    axpy = kernel_on(gpu)

    def triple(x):
        y = nw.zeros_like(x)
        axpy(3, nw.ascontiguousarray(x), y, x.size)
        return y

    f = nw.custom_vjp(triple)
    f.defvjp(lambda x: (triple(x), None), lambda _, cotangent: (triple(cotangent),))
    assert nw.grad(lambda x: nw.sum(f(x) * x))(nw.ones(2, device=gpu)).tolist() == [6, 6]


def test_the_header_and_the_host_list_the_same_shapes():
    header = (Path(nw.__file__).parent / "include/numweft/cuda/hopper.cuh").read_text()
    lines = re.findall(r'^NUMWEFT_WGMMA\((\w+), (\d+), .*"m(\d+)n(\d+)k(\d+)\.', header, re.M)
    wrapper = "numweft::hopper::Wgmma<numweft::hopper::Input::{}, {}>"
    in_header = [(wrapper.format(*line[:2]), *map(int, line[2:])) for line in lines]
    assert in_header == [(s.wrapper, s.m, s.n, s.k) for s in nw.cuda.WgmmaShape.all()]


@pytest.mark.parametrize(
    ("view", "box", "message"),
    [
        (np.s_[:, 1:], (8, 64), "start on 16 bytes"),
        (np.s_[:, ::2], (8, 64), "rows must be contiguous"),
        (np.s_[:], (8, 128), "a row of the box has 256 bytes"),
        (np.s_[:], (300, 64), "from 1 to 256"),
        (np.s_[:], (64,), "a box with as many"),
        (np.s_[:], (8, 64), "sm_90 or later"),
    ],
)
def test_a_bad_tensor_map_says_what_would_work(view, box, message):
    with pytest.raises(ValueError, match=message):
        nw.cuda.TensorMap(nw.zeros((8, 128), dtype=nw.float16)[view], box)


def test_a_store_through_a_tensor_map_is_seen_by_the_backward_pass(cuda):
    if nw.describe_device(cuda).architecture != "sm_90":
        pytest.skip("needs Hopper")
    source = """
    #include <numweft/cuda/hopper.cuh>
    using namespace numweft::hopper;
    extern "C" __global__ void touch(const __grid_constant__ TensorMap map, int stores) { %s }"""
    reader = nw.cuda.Kernel(source % "prefetch(map);", "touch")
    writer = nw.cuda.Kernel(source % "if (stores) store_box(map, {0}, 0);", "touch")
    x, w = nw.ones((8, 32), device=cuda), nw.ones(32, device=cuda)
    w.requires_grad = True
    loss = nw.sum(x * w)
    reader(nw.cuda.TensorMap(x, (8, 32)), 0, grid=1, block=1)
    writer(nw.cuda.TensorMap(nw.broadcast_to(x, x.shape), (8, 32)), 0, grid=1, block=1)
    loss.backward(retain_graph=True)
    writer(nw.cuda.TensorMap(x, (8, 32)), 0, grid=1, block=1)
    with pytest.raises(ValueError, match="overwritten"):
        loss.backward()


def test_a_registered_product_is_called_and_checked(device):
    calls = []
    nw.register_matmul("counted", lambda a, b: calls.append(a.shape) or a @ b)
    nw.register_matmul("wrong", lambda a, b: a)
    a, v = whole(0, 3, 4), whole(1, 4)
    x, y = put(a, device), put(v, device)

    def product(x, y):
        return nw.matmul(x, y, kernel="counted")

    assert_same(product(x, y), a @ v)
    assert_same(nw.compile(product)(x, y), a @ v)
    assert_same(nw.grad(lambda y: nw.sum(product(x, y)))(y), a.sum(0))
    assert_same(nw.matmul(x, y, kernel="counted", out=nw.empty(3, device=device)), a @ v)
    assert calls == [(3, 4)] * 4
    with pytest.raises(ValueError, match=r"gave shape \(3, 4\)"):
        nw.matmul(x, y, kernel="wrong")
    with pytest.raises(ValueError, match="not built in"):
        nw.register_matmul("wgmma", product)


def test_triton_takes_our_arrays(cuda):
    pytest.importorskip("triton")
    a, b = whole(0, 3, 200, 136, dtype="float16"), whole(1, 150, 136, dtype="float16")
    with nw.Stream(cuda):
        result = nw.matmul(put(a, cuda) + 1, put(b, cuda).T, kernel="triton") - 1
    assert_same(result, ((a + 1).astype("float32") @ b.T - 1).astype("float16"))
