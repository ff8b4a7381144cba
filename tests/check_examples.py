"""Runs each example as its docstring says to, with the wheel in dist/ and the newest packages.

It needs the network, so `make test` leaves it to `make check-examples`.
"""

import ast
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from check_wheel import ROOT, install
from matplotlib import cbook, image

import numpy as np
import onnx

EXAMPLES = ROOT / "examples"
(LOOPBACK,) = ROOT.glob("tests/**/loopback.py")
PRINTS = {
    "convnet": r"accuracy on \S+: (9[7-9]|100)\.\d%",
    "data_parallel": r"step 150: loss 0\.0",
    "digits": r"accuracy on \S+: 9[5-9]\.\d%",
    "embed": r"^ 0\.[3-9]\d  Knead the dough",
    # The model's own code in transformers continues the text so.
    "gpt2": r"Once upon a time of war, the United States was the only country in the world",
    "llama": r"The capital of France is Paris",
    "poisson": r"multigrid: \S+ after \d+ iterations, info 0\nwrote poisson.png",
    "sharded_product": r"on 2 ranks: the error is \de-0[6-9]",
    "shortest_paths": r"the longest of the shortest paths is [01]\.\d+",
    "wgmma_gemm": r"differs from matmul by (0\.0e\+00|\S+e-0[3-9])",
}


def run(command, python, folder):
    """Runs a command as in a shell where that Python's environment is active."""
    loopback = runpy.run_path(str(LOOPBACK))
    path = os.pathsep.join(map(str, [python.parent, Path(sys.executable).parent, os.defpath]))
    environment = {**os.environ, **loopback["OPEN_MPI"], "PATH": path, "PYTHONPATH": ""}
    if command[0] == "mpirun":
        command = [python, LOOPBACK, *command]
    done = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=600
    )
    if done.returncode == loopback["CANNOT_ISOLATE"]:
        pytest.skip("this system allows no network namespace")
    return done


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_python(path, tmp_path):
    docstring = ast.get_docstring(ast.parse(path.read_text()))
    packages = shlex.split(" ".join(re.findall(r"`pip install (.*?)`", docstring)))
    (wheel,) = ROOT.glob("dist/numweft-*.whl")
    python = install(tmp_path / "venv", wheel, *packages)

    # Arguments in brackets are optional.
    usage = re.search(r"(mpirun -n \d+ )?python \S+\.py[^[\n]*", docstring)[0]
    command = [path if word.endswith(path.name) else word for word in shlex.split(usage)]
    done = run(command, python, tmp_path)
    if done.stderr.startswith("This example needs"):
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    assert re.search(PRINTS[path.stem], done.stdout), done.stdout


def test_demo():
    printed = subprocess.check_output(ROOT / "build/demo", text=True)
    assert float(re.search(r"error +(\S+)", printed)[1]) < 1e-3


def test_fit():
    # It checks its own result.
    subprocess.run(ROOT / "build/fit", check=True)


def test_resnet(tmp_path):
    python = install(tmp_path / "venv", "huggingface_hub")
    download = ["hf", "download", "timm/resnet18.a1_in1k", "model.safetensors", "--local-dir", "."]
    done = run(download, python, tmp_path)
    assert done.returncode == 0, done.stderr
    np.save(tmp_path / "picture.npy", image.imread(cbook.get_sample_data("grace_hopper.jpg")))
    command = [ROOT / "build/resnet", "model.safetensors", "picture.npy"]
    # This is ImageNet's class of military uniforms.
    assert "class 652:" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_classify(tmp_path):
    # Class k of this model is the mean of one colour, plus k / 10.
    text = """<ir_version: 10, opset_import: ["": 18]> g (float[1,3,224,224] x) => (float[1,6] y)
      <float[3,6] w = {1,0,0,0,0,0, 0,1,0,0,0,0, 0,0,1,0,0,0},
       float[6] b = {0,0.1,0.2,0.3,0.4,0.5}> {
      m = GlobalAveragePool(x) f = Flatten(m) y = Gemm(f, w, b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    np.save(tmp_path / "picture.npy", np.full((30, 40, 3), [0, 255, 0], "uint8"))
    command = [ROOT / "build/classify", "model.onnx", "picture.npy"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.findall(r"class (\d)", printed) == list("15432")
