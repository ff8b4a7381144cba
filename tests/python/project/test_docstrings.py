"""Parameters have names, and docstrings describe those parameters and have examples that run."""

import ast
import doctest
import inspect
import pydoc
import re
import runpy
from pathlib import Path

import numweft as nw
import pytest
from numweft import _docstrings

import numpy as np

ROOT = Path(__file__).parents[3]
REFERENCE = runpy.run_path(str(ROOT / "scripts/reference.py"))
STUBS = Path(nw.__file__).parent / "_core"
PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("numweft."): member
    for module in REFERENCE["MODULES"]
    for name, member in vars(module).items()
    if callable(member) and not name.startswith("_")
}
WITH_EXAMPLES = [name for name, member in PUBLIC.items() if ">>> " in (member.__doc__ or "")]


def test_no_parameter_lacks_a_name():
    # These are what nanobind calls a parameter that its binding does not name.
    assert re.findall(r"^- `(.*[( ]\*?(?:arg|arg0|args))[,)].*`:", REFERENCE["page"](), re.M) == []


def test_every_section_is_in_a_docstring():
    for name, section in _docstrings.sections().items():
        assert section in PUBLIC[name].__doc__
    assert _docstrings.sections()["nn.softmax"].splitlines()[1] in pydoc.render_doc(nw.nn.softmax)


@pytest.mark.needs_plain_build
def test_stubs_have_names_and_whole_docstrings():
    found = {}
    for path in STUBS.glob("*.pyi"):
        area = "" if path.stem == "__init__" else path.stem.removeprefix("_") + "."
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.FunctionDef) and area + node.name in _docstrings.sections():
                found[area + node.name] = ast.get_docstring(node)
    for name, section in _docstrings.sections().items():
        assert section in found[name]
    assert "arg0" not in (STUBS / "__init__.pyi").read_text()


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_describes_each_parameter_and_its_example_runs(name, tmp_path, monkeypatch):
    text = inspect.getdoc(PUBLIC[name])
    arguments = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    described = re.findall(r"\w+", " ".join(re.findall(r"^    (\S.*?):", arguments, re.M)))
    assert sorted(described) == sorted(inspect.signature(PUBLIC[name]).parameters)

    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(text, {"nw": nw, "np": np}, name, None, 0)
    assert doctest.DocTestRunner().run(examples).failed == 0
