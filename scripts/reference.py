"""Writes docs/reference.md from the package. It refuses if a name or a parameter there has gone.

What that page lists is promised to users, so a test runs this too.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numweft as nw
from numweft import _signatures

PAGE = Path(__file__).parents[1] / "docs/reference.md"
HEAD = """# Reference

Every public name of the Python package, with the first paragraph of its docstring. For the main
functions, `help(nw.sum)` and so on add the arguments, the result and an example, in which `nw` is
numweft and `np` is NumPy. C++ has the same names, with a comment on each in
[`include/numweft/`](../include/numweft). `scripts/reference.py` writes this page.
"""
# Their members are listed once, and not again for each subclass.
LISTED_BASES = ("sparray", "LinearOperator", "Module", "Optimizer")
AREAS = (
    "nn optim linalg linalg.tensor fft random special stats stats.qmc distance polynomial sparse"
)
MODULES = [nw] + [
    sys.modules[f"numweft.{area}"]
    for area in [*AREAS.split(), "sparse.linalg", "onnx", "tree", "distributed", "cuda", "webgpu"]
]


def parameters_of(function: object) -> str:
    if hasattr(function, "__nb_signature__"):
        signature = _signatures.signature_of(function)
    else:
        signature = inspect.signature(function)  # type: ignore[arg-type]
    plain = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(plain))


def summary_of(member: object) -> str:
    paragraphs = inspect.cleandoc(member.__doc__ or "").split("\n\n")
    # nanobind puts the signatures first.
    prose = [each for each in paragraphs if not re.match(r"\w*\(.*(\) -> |\)$)|Overloaded", each)]
    return " ".join(prose[0].split()) if prose else ""


def members_of(kind: type) -> Iterator[tuple[str, str]]:
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        if name.startswith("_"):
            continue
        owner = next(base for base in kind.__mro__ if name in vars(base))
        is_listed_base = owner is not kind and owner.__name__ in LISTED_BASES
        # A module's `forward` is what calling it does, which its class describes.
        if (
            owner.__module__ == "builtins"
            or is_listed_base
            or (name == "forward" and not member.__doc__)
        ):
            continue
        if callable(getattr(kind, name)):
            yield (
                f"{kind.__name__}.{name}{parameters_of(getattr(kind, name))}",
                summary_of(getattr(kind, name)),
            )
        else:
            is_field = issubclass(kind, tuple) or not hasattr(member, "__get__")
            yield (
                f"{kind.__name__}.{name}",
                f"A field of `{kind.__name__}`." if is_field else summary_of(member),
            )


def entries_of(module: ModuleType) -> Iterator[tuple[str, str]]:
    for name, member in sorted(vars(module).items()):
        if name.startswith("_") or isinstance(member, ModuleType):
            continue
        if type(member).__module__.startswith("numweft._numpy"):
            yield name, summary_of(member)
        elif not callable(member) or isinstance(member, nw.DType):
            yield name, "A dtype." if isinstance(member, nw.DType) else f"`{member}`."
        elif isinstance(member, type):
            is_made_by_users = not issubclass(member, Exception) and (
                hasattr(member.__init__, "__nb_signature__") or inspect.isfunction(member.__init__)
            )
            yield (
                name + (parameters_of(member.__init__) if is_made_by_users else ""),
                summary_of(member),
            )
            yield from members_of(member)
        else:
            yield name + parameters_of(member), summary_of(member)


def page() -> str:
    text = HEAD
    for module in MODULES:
        text += f"\n## `{module.__name__}`\n\n"
        text += "".join(f"- `{call}`: {summary}\n" for call, summary in entries_of(module))
    return text


def promises_in(text: str) -> set[str]:
    """Each name, and each of its parameters."""
    promises = set()
    for section in text.split("\n## ")[1:]:
        module = section.split("`")[1]
        for name, parameters in re.findall(r"^- `([\w.]+)(\([^`]*)?`", section, re.MULTILINE):
            promises.add(f"{module}.{name}")
            names = re.findall(r"(?:\(|, )\**([A-Za-z]\w*)", parameters)
            promises |= {f"{module}.{name}({each})" for each in names}
    return promises


if __name__ == "__main__":
    if broken := promises_in(PAGE.read_text()) - promises_in(page()):
        sys.exit(f"these are promised, but have gone: {', '.join(sorted(broken))}")
    PAGE.write_text(page())
