"""Hands over to the `numweft` command, which is a C++ program inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("numweft")
    os.execv(program, ["numweft", *sys.argv[1:]])


if __name__ == "__main__":
    main()
