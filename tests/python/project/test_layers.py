"""Dependencies point one way: areas -> ops -> core and ir <- back ends."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
BASE = {"numweft", "core", "ir"}


def includes_in(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in {".h", ".cpp"}]
    assert files
    return [
        (path, name)
        for path in files
        for name in re.findall(r'#include "([^"]+)"', path.read_text())
    ]


def test_each_layer_includes_only_those_below_it():
    for path, name in includes_in("src"):
        layer, included = path.relative_to(ROOT / "src").parts[0], name.split("/")[0]
        if layer in {"core", "ir", "ops", "backends"}:
            assert included in {*BASE, layer}, f"{path} includes {name}"
        else:
            assert included != "backends", f"{path} includes {name}"


def test_portable_kernels_know_no_particular_gpu():
    for path, name in includes_in("src/backends/gpu"):
        assert name.startswith("backends/gpu/") or name.split("/")[0] in BASE, (
            f"{path} includes {name}"
        )


def test_clients_see_the_public_headers_alone():
    for folder in ["include", "python", "cli", "examples"]:
        for path, name in includes_in(folder):
            assert "/" not in name or name.startswith("numweft/"), f"{path} includes {name}"
