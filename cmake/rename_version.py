"""Renames a version of symbols in a shared library: python rename_version.py LIBRARY OLD NEW"""

import sys
from pathlib import Path


def elf_hash(name: bytes) -> bytes:
    """The hash that ELF stores beside the name of a version. The loader compares both."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ ((value & 0xF0000000) >> 24)) & 0x0FFFFFFF
    return value.to_bytes(4, "little")


path = Path(sys.argv[1])
old, new = map(str.encode, sys.argv[2:])
library = path.read_bytes()
if len(old) != len(new) or library.count(elf_hash(old)) != (old in library):
    sys.exit(f"{path}: {old.decode()} cannot be renamed in place")
path.write_bytes(library.replace(old, new).replace(elf_hash(old), elf_hash(new)))
