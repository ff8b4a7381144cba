"""The source keeps to its layers: each includes only those below it, and no folder is crowded."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
# From the bottom up. The public headers, under "numweft", are open to all.
LAYERS = ["numweft", "base", "core", "ir", "primitives"]
MOST_FILES = 30
# Handing memory to another library, or to NCCL, means telling it which device that is.
MAY_NAME_DEVICES = {"src/ops/exchange.cpp", "src/distributed/group.cpp"}
SYSTEM_HEADER = re.compile(
    r"#\s*include <((sys|linux|asm|arpa|netinet)/.*"
    r"|dirent|dlfcn|elf|fcntl|link|malloc|netdb|poll|pthread|sched|signal|spawn|unistd)\.h>"
)
# The standard headers declare these too, so a file can use them without including a system header.
SYSTEM_NAME = re.compile(
    r"\b(pthread_|sched_|RTLD_)\w+|\b(sysconf|getpid|on_exit|dlopen|dlsym)\(|\"/(proc|sys)/"
)


def sources_in(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in {".h", ".cpp"}]
    assert files
    return files


def includes_in(folder):
    return [
        (path, name)
        for path in sources_in(folder)
        for name in re.findall(r'#include "([^"]+)"', path.read_text())
    ]


def layer_of(path):
    return path.relative_to(ROOT / "src").parts[0]


def test_each_layer_includes_only_those_below_it():
    for path, name in includes_in("src"):
        layer, included = layer_of(path), name.split("/")[0]
        if layer in LAYERS:
            assert included in LAYERS[: LAYERS.index(layer) + 1], f"{path} includes {name}"
        elif layer in {"ops", "backends"}:
            assert included in {*LAYERS, layer}, f"{path} includes {name}"
        else:
            assert included != "backends", f"{path} includes {name}"


def test_the_kernel_language_takes_only_dtypes_from_the_core():
    for path, name in includes_in("src/ir"):
        assert not name.startswith("core/") or name == "core/dtypes.h", f"{path} includes {name}"


def test_portable_kernels_know_no_particular_gpu():
    for path, name in includes_in("src/backends/gpu"):
        assert name.startswith("backends/gpu/") or name.split("/")[0] in LAYERS, (
            f"{path} includes {name}"
        )


def test_algorithms_ask_what_a_back_end_can_do_and_not_which_it_is():
    asking = {
        str(path.relative_to(ROOT))
        for path in sources_in("src")
        if layer_of(path) not in {"base", "core", "backends"}
        and re.search(r"is_cpu\(|DeviceKind::|[=!]= Device\(\)", path.read_text())
    }
    assert asking <= MAY_NAME_DEVICES


def test_only_the_base_calls_linux():
    for path in sources_in("src"):
        text = path.read_text()
        found = SYSTEM_HEADER.search(text) or SYSTEM_NAME.search(text)
        assert layer_of(path) == "base" or not found, f"{path} has {found[0]}; move it to src/base"


def test_clients_see_the_public_headers_alone():
    for folder in ["include", "python", "cli", "examples"]:
        for path, name in includes_in(folder):
            assert "/" not in name or name.startswith("numweft/"), f"{path} includes {name}"


def test_no_folder_is_crowded():
    for top in ["include", "src", "python", "tests", "bench"]:
        for folder, _, files in (ROOT / top).walk():
            assert folder.name == "__pycache__" or len(files) <= MOST_FILES, folder
