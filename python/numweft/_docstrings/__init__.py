"""The arguments, results and examples of compiled functions.

A function's binding has its one-line summary. The rest of its docstring is in one of this folder's
text files, under a heading such as `## nn.softmax`. Nothing is read until a docstring is wanted.
"""

import functools
import re
from pathlib import Path
from typing import Any


@functools.cache
def sections() -> dict[str, str]:
    """The text under each heading."""
    text = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.txt"))
    _, *parts = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def completed(summary: str, function: Any) -> str:  # noqa: ANN401
    """A compiled function's summary, followed by its section if it has one."""
    # `sum` is in the module `_core`, and `nn.softmax` in `_core._nn`.
    area = function.__module__.partition("_core")[2].removeprefix("._")
    section = sections().get(f"{area}.{function.__qualname__}".removeprefix("."))
    return f"{summary}\n\n{section}" if section else summary
