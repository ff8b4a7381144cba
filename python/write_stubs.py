"""Writes the type stubs of the compiled module, which lies in the folder that is given."""

import importlib
import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import NbFunction, NbFunctionSignature, StubGen

# The signatures name these as text, so the generator does not know to import them.
IMPORTS = "import collections.abc\nimport os\nfrom numweft._array_like import ArrayLike\n"
CLASSES = "from numweft._core import Device, DType, Tensor\n"
GENERATOR = "from numweft._core._random import Generator\n"
# An array's comparisons give arrays, unlike those of `object`.
ELEMENTWISE_METHODS = r"^(    def __(?:eq|ne)__\(.* -> Tensor: \.\.\.|    __hash__: None.*)$"
# The package cannot be imported yet, so this module of it is run by its path.
DOCSTRINGS = runpy.run_path(str(Path(__file__).parent / "numweft/_docstrings/__init__.py"))


class DocumentingStubGen(StubGen):
    """Writes whole docstrings, which editors read from the stubs."""

    def put_nb_overload(
        self, fn: NbFunction, sig: NbFunctionSignature, name: str | None = None
    ) -> None:
        text, doc, defaults = sig
        is_in_class = self.depth > 0
        if doc and not is_in_class:
            doc = DOCSTRINGS["completed"](doc, fn)
        super().put_nb_overload(fn, (text, doc, defaults), name)


def stub_of(module: ModuleType) -> str:
    generator = DocumentingStubGen(module, include_docstrings=True)
    generator.put(module)
    text = re.sub(r"\b_core\.(_\w+\.)?|^import _core\n", "", generator.get(), flags=re.MULTILINE)
    text = text.replace(
        "__getitem__(self, key, /):", "__getitem__(self, key: object, /) -> Tensor:"
    )
    text = re.sub(r"(?<=[( ])(\*\w+|flags|buffer)(?=, /\):|[,)].* -> )", r"\1: object", text)
    text = re.sub(r"(?<=: object, /\)):", " -> object:", text)
    text = re.sub(r"(?:(?<=: )|(?<=-> ))tuple(?=[,:])", "tuple[object, ...]", text)
    return re.sub(ELEMENTWISE_METHODS, r"\1  # type: ignore", text, flags=re.MULTILINE)


def errors_of(module: ModuleType) -> str:
    """The generator takes these for imports, as they bear the package's name."""
    return "".join(
        f'\nclass {name}({kind.__mro__[1].__name__}):\n    """{kind.__doc__}"""\n'
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Exception)
    )


def main(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    core = importlib.import_module("_core")
    stubs = folder / "stubs"
    stubs.mkdir(exist_ok=True)
    areas = {name: area for name, area in vars(core).items() if isinstance(area, ModuleType)}
    for name, area in areas.items():
        (stubs / f"{name}.pyi").write_text(
            IMPORTS + CLASSES + GENERATOR * (name == "_nn") + stub_of(area) + errors_of(area)
        )
    (stubs / "__init__.pyi").write_text(
        f"{IMPORTS}{stub_of(core)}{errors_of(core)}\n__version__: str\nbool_: DType\n"
    )


main(Path(sys.argv[1]))
