"""What `save` does to the file that it replaces, and to the folder around it."""

import io
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numweft as nw
import pytest
import safetensors.numpy
from support import run_python

import numpy as np

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")


def start(code, **options):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", f"import numweft as nw\n{code}"]
    return subprocess.run(command, env=environment, check=False, timeout=120, **options)


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def owner_and_mode(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o777


def test_nested_dicts_get_dotted_names(tmp_path):
    path, x = tmp_path / "a.safetensors", nw.arange(2)
    nw.save(path, {"model": {"layers": [{"w": x}, {"w": x + 1}], "b": x + 2}, "step": x + 3})
    found = {name: a.tolist()[0] for name, a in safetensors.numpy.load_file(path).items()}
    assert found == {"model.layers.0.w": 0, "model.layers.1.w": 1, "model.b": 2, "step": 3}
    endless = {}
    endless["self"] = endless
    for tree, message in [
        ({"a.b": x, "a": {"b": x}}, r'two arrays are named "a\.b"'),
        ({"a": {"rate": 0.1}}, r'"a\.rate", not float'),
        (endless, "holds itself"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            nw.save(path, tree)


def test_a_dict_goes_to_a_file_object_in_the_format_given():
    arrays = {"a": nw.arange(3)}
    for layout, read in [
        ("npz", lambda content: np.load(io.BytesIO(content))),
        ("safetensors", safetensors.numpy.load),
    ]:
        nw.save(file := io.BytesIO(), arrays, format=layout)
        assert read(file.getvalue())["a"].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="`format` must be"):
        nw.save(io.BytesIO(), arrays)


def test_numpy_reads_an_empty_npz(tmp_path):
    nw.save(tmp_path / "a.npz", {})
    assert np.load(tmp_path / "a.npz").files == []


def test_a_suffix_of_another_format_is_refused(tmp_path):
    x = nw.ones((1, 1))
    for write, names in [
        (nw.save, ["a.csv", "a.TXT", "a.npy.gz", "a.mtx", "a.pt"]),
        (nw.sparse.mmwrite, ["a.mtx.bz2", "a.mtx.xz", "a.npz", "a.csv"]),
        (lambda path, x: nw.sparse.save_npz(path, nw.sparse.csr_array(x)), ["a.mtx", "a.npy"]),
    ]:
        for name in names:
            with pytest.raises(ValueError, match="another format's suffix"):
                write(tmp_path / name, x)
    assert not list(tmp_path.iterdir())
    for name, layout in [("a.csv", "npy"), ("a.bin", None), ("rate-0.1", None)]:
        nw.save(tmp_path / name, x, format=layout)
        assert np.load(tmp_path / name).tolist() == [[1]]


@needs_root
def test_the_owner_and_the_permissions_stay(tmp_path):
    path = tmp_path / "a.npy"
    path.touch()
    path.chmod(0o640)
    os.chown(path, 1234, 2345)
    nw.save(path, nw.ones(2))
    assert owner_and_mode(path) == (1234, 2345, 0o640)


@needs_root
def test_the_owner_stays_when_a_colleague_saves(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.ones(1000))
    os.chown(path, 1234, 2345)
    path.chmod(0o660)
    tmp_path.chmod(0o777)
    run_python(f"""
import os, numweft as nw
x = nw.asarray([5], device="cpu")
os.chdir({str(tmp_path)!r}); os.setgid(2345); os.setuid(1235)
nw.save("a.npy", x)""")
    assert owner_and_mode(path) == (1234, 2345, 0o660)
    assert (np.load(path).tolist(), path.stat().st_size) == ([5], 136)
    assert names_in(tmp_path) == ["a.npy"]


def test_redirected_output_keeps_its_order(tmp_path):
    code = 'for name in ["/dev/stdout", "/dev/fd/1"]: nw.save(name, nw.asarray(len(name)))'
    with (tmp_path / "out").open("w+b", buffering=0) as out:
        out.write(b"first")
        assert start(code, stdout=out).returncode == 0
        out.write(b"last")
        out.seek(0)
        assert (out.read(5), np.load(out), np.load(out), out.read()) == (b"first", 11, 9, b"last")
    assert names_in(tmp_path) == ["out"]


def test_a_file_known_by_its_descriptor_is_replaced():
    with tempfile.TemporaryFile() as file:
        for size in [3, 2]:
            nw.save(f"/dev/fd/{file.fileno()}", nw.ones(size))
        assert np.load(file).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_a_killed_save_leaves_the_old_file_and_no_other(tmp_path, name):
    path, is_one_array = tmp_path / name, name.endswith("npy")
    small = nw.arange(3) if is_one_array else {"x": nw.arange(3)}
    nw.save(path, small)
    old = path.read_bytes()
    # The limit on a file's size kills the process in the middle of its writing.
    code = f"""import resource, signal
x = nw.ones(10**6, device="cpu")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
nw.save("{name}", x if {is_one_array} else dict(x=x))"""
    assert start(code, cwd=tmp_path).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old
    # Where a file cannot be made without a name, it is the next save that clears up.
    nw.save(path, small)
    assert names_in(tmp_path) == [name]


def test_threads_may_save_to_one_path_at_once(tmp_path):
    def save_and_load(value):
        nw.save(tmp_path / "a.npy", nw.full(1000, value))
        return len(set(np.load(tmp_path / "a.npy")))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(40))) == {1}
    assert names_in(tmp_path) == ["a.npy"]
