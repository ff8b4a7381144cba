"""Installs a wheel into a new virtual environment, and checks that it needs nothing else.

It must find its libraries inside the package or the operating system, and not in a conda prefix.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST_BYTES = 15e6
BARE = {"PATH": "/usr/bin:/bin"}
# Words from the licence of each library that is bundled or compiled in.
LICENCES = {
    "cli11": "University of Cincinnati",
    "dlpack": "Apache License",
    "eigen": "Mozilla Public License",
    "fmt": "Victor Zverovich",
    "libhwy": "Apache License",
    "libprotobuf": "Google Inc.",
    "miniz": "Rich Geldreich",
    "nanobind": "Wenzel Jakob",
    "nlohmann_json": "Niels Lohmann",
    "nvtx": "SPDX-License-Identifier: Apache-2.0",
    "onnx": "Apache License",
    "sleef": "Boost Software License",
    "wgpu-native": "Apache License",
    "xbyak": "MITSUNARI Shigeo",
}
# The arguments are a mode of dlopen, and the libraries that another package has loaded with it.
PROGRAM = """
import ctypes, math, os, sys
for path in sys.argv[2:]:
    ctypes.CDLL(path, getattr(os, sys.argv[1]))
import numweft as nw
x = nw.arange(4.0).reshape(2, 2)
assert (x @ x).tolist() == [[2, 3], [6, 11]]
assert nw.sort(nw.arange(1000.0)[::-1]).tolist() == list(range(1000))
assert abs(nw.exp(x)[0, 1].item() - math.e) < 1e-6
for line in open("/proc/self/maps"):
    assert "libnumweft" not in line or "/site-packages/numweft/" in line, line
"""


def install(folder, *requirements):
    """Makes a virtual environment that has only these packages, and gives its Python."""
    venv.create(folder, symlinks=True)
    python = Path(folder, "bin/python")
    pip = [sys.executable, "-m", "pip", "--python", python, "--quiet"]
    subprocess.run([*pip, "install", "--no-compile", *requirements], check=True)
    return python


def check_platform(wheel, platform, auditwheel):
    assert wheel.name.endswith(f"-abi3-{platform}.whl"), wheel
    report = " ".join(subprocess.check_output([auditwheel, "show", wheel], text=True).split())
    needed = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', report)
    assert needed and int(needed[1]) <= int(platform.split("_")[2]), report


def check_libraries(package):
    # Python's own search path hides faults, so ask the loader about each library by itself.
    for library in [package / "numweft", *package.glob("*.so*")]:
        assert library.name.startswith(("numweft", "libnumweft", "_core")), library
        needed = subprocess.check_output(["ldd", library], env=BARE, text=True)
        assert "not found" not in needed, needed
        assert sys.base_prefix == "/usr" or sys.base_prefix not in needed, needed
        headers = subprocess.check_output(["readelf", "--dynamic", library], text=True)
        assert str(ROOT) not in headers, headers
    assert not package.with_suffix(".libs").exists(), "auditwheel has had to add libraries"


def check_licences(package, names):
    def text_in(folder):
        return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())

    for name in names:
        assert LICENCES[name] in text_in(package / "licenses" / name), name
    assert "End User License Agreement" not in text_in(package / "licenses")


def check_cpp(package, folder):
    (source,) = ROOT.glob("tests/**/consumer/main.cpp")
    flags = [f"-I{package}/include", f"-L{package}", f"-Wl,-rpath,{package}", "-lnumweft"]
    subprocess.run(["g++", "-std=c++20", source, *flags], env=BARE, cwd=folder, check=True)
    subprocess.run(["./a.out"], env=BARE, cwd=folder, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--platform", help="the tag that the wheel must have and deserve")
    parser.add_argument("--auditwheel", default="auditwheel")
    parser.add_argument("--old-highway", type=Path, help="a conda prefix with an older Highway")
    arguments = parser.parse_args()
    size = arguments.wheel.stat().st_size
    assert size < LARGEST_BYTES, size
    if arguments.platform:
        check_platform(arguments.wheel, arguments.platform, arguments.auditwheel)

    with tempfile.TemporaryDirectory() as folder:
        python = install(folder, "--no-index", arguments.wheel)
        subprocess.run([python, "-c", PROGRAM], env=BARE, cwd=folder, check=True)
        subprocess.run([python.with_name("numweft"), "devices"], env=BARE, cwd=folder, check=True)
        if arguments.old_highway:
            libraries = arguments.old_highway.resolve() / "lib"
            older = [libraries / "libhwy.so.1", libraries / "libhwy_contrib.so.1"]
            for mode in ["RTLD_LOCAL", "RTLD_GLOBAL"]:
                command = [python, "-c", PROGRAM, mode, *older]
                subprocess.run(command, env=BARE, cwd=folder, check=True)

        (package,) = Path(folder).glob("lib/*/site-packages/numweft")
        check_libraries(package)
        # A wheel for PyPI is made of conda's packages. The system's have no licences to copy.
        check_licences(package, LICENCES if arguments.platform else ["nvtx"])
        check_cpp(package, folder)
    print(f"{arguments.wheel} is self-contained: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
