"""Runs clang-tidy on the files whose inputs have changed since they last passed.

Like xargs, it takes the command as its arguments, and the files on its standard input.

A file's inputs are the linter, its options and configuration, the file's compile command, and the
text of all that it includes, which the build has recorded. So build first.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build")
# An empty file for each set of inputs that has passed. It outlives `make clean`.
PASSED = Path(".env/tidy")


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def includes_by_object() -> dict[str, list[Path]]:
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    records = [record.splitlines() for record in listing.strip().split("\n\n")]
    return {
        heading.partition(":")[0]: [BUILD / line.strip() for line in lines]
        for heading, *lines in records
    }


def fingerprints(linter: list[str]) -> dict[Path, str]:
    """For each source file of the build, a hash of its inputs."""
    version = subprocess.check_output([linter[0], "--version"]).partition(b"Host CPU")[0]
    settings = version + repr(linter).encode() + digest_of(Path(".clang-tidy"))
    includes = includes_by_object()
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        target = os.path.relpath(BUILD / entry["output"], BUILD)
        # What a precompiled header stands for is listed with it, and not with its users.
        header = f"{target.partition('.dir/')[0]}.dir/cmake_pch.hxx.gch"
        if target in includes:
            inputs = includes[target] + includes.get(header, [])
            texts = b"".join(digest_of(path) for path in inputs if path.suffix != ".gch")
            whole = settings + entry["command"].encode() + texts
            found[Path(entry["file"])] = hashlib.sha256(whole).hexdigest()
    return found


def main() -> None:
    linter, files = sys.argv[1:], sys.stdin.read().splitlines()
    known = fingerprints(linter)
    PASSED.mkdir(parents=True, exist_ok=True)

    def passes(file: str) -> bool:
        fingerprint = known.get(Path(file).absolute())
        if fingerprint and (PASSED / fingerprint).exists():
            return True
        is_clean = subprocess.run([*linter, file]).returncode == 0
        if is_clean and fingerprint:
            (PASSED / fingerprint).touch()
        return is_clean

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        sys.exit(not all(list(pool.map(passes, files))))


main()
