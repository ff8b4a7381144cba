import runpy
from pathlib import Path

import numweft as nw
import pytest
from scipy.sparse import csgraph
from support import assert_close, assert_same, put, whole, wide

import numpy as np


def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"{name}.py"))


def test_the_classifier_learns_the_digits(device):
    assert example("digits")["train"](device) > 0.95


def test_the_convolutional_network_learns_and_resumes(device, tmp_path):
    train, checkpoint = example("convnet")["train"], tmp_path / "run.safetensors"
    accuracy = train(device, checkpoint, epochs=2)
    assert accuracy > 0.9
    assert train(device, checkpoint, epochs=2) == accuracy


def test_shortest_paths_agree_with_scipy(device):
    rng = np.random.default_rng(0)
    lengths = np.where(rng.random((150, 150)) < 0.02, rng.integers(1, 99, (150, 150)), np.inf)
    found = example("shortest_paths")["shortest_paths"](put(lengths.astype("float32"), device))
    assert_same(found, csgraph.shortest_path(lengths).astype("float32"))


@pytest.mark.parametrize("shape", nw.cuda.WgmmaShape.all(), ids=lambda s: f"{s.input}-{s.n}")
def test_each_wgmma_shape_multiplies(hopper, shape):
    a, b = whole(0, 100, 208, dtype=shape.input.name), whole(1, 300, 208, dtype=shape.input.name)
    result = example("wgmma_gemm")["multiply"](put(a, hopper), put(b, hopper), shape)
    assert_same(result, (wide(a) @ wide(b).T).astype(shape.accumulator.name))


def test_multigrid_solves_and_draws_poissons_problem(device, tmp_path):
    program = example("poisson")
    potential, histories = program["solve"](48, device)
    plain, multigrid = histories.values()
    assert multigrid[-1] < 1.01e-3
    assert len(multigrid) < len(plain) / 3
    # The charges are opposite, and half a turn apart.
    assert_close(potential, -potential.numpy()[::-1, ::-1], atol=0.01)
    program["draw"](potential, histories, tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
