"""Installs a wheel into a new virtual environment, and checks that it needs nothing else.

It must find its libraries inside the package or the operating system, and not in a conda prefix.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

PROGRAM = """
import numweft as nw
x = nw.arange(4.0).reshape(2, 2)
assert (x @ x).tolist() == [[2, 3], [6, 11]]
for line in open("/proc/self/maps"):
    if any(name in line for name in ["libnumweft", "libhwy", "libsleef", "libfmt"]):
        assert "/site-packages/numweft/" in line, line
"""


def main(wheel):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        python = Path(folder, "bin/python")
        pip = [sys.executable, "-m", "pip", "--python", python, "--quiet"]
        subprocess.run([*pip, "install", "--no-index", wheel], check=True)
        bare = {"PATH": "/usr/bin:/bin"}
        subprocess.run([python, "-c", PROGRAM], env=bare, cwd=folder, check=True)
        subprocess.run([python.with_name("numweft"), "devices"], env=bare, cwd=folder, check=True)

        # Python's own search path hides faults, so ask the loader about each library by itself.
        (package,) = Path(folder).glob("lib/*/site-packages/numweft")
        for library in [package / "numweft", *package.glob("*.so*")]:
            needed = subprocess.check_output(["ldd", library], env=bare, text=True)
            assert "not found" not in needed, needed
            assert sys.base_prefix == "/usr" or sys.base_prefix not in needed, needed
    print(f"{wheel} is self-contained: {Path(wheel).stat().st_size / 1e6:.1f} MB")


main(sys.argv[1])
