"""The manual's snippets run, its links lead somewhere, and its generated pages are up to date."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import numweft as nw
import pytest
import support_table

import numpy as np

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PACKAGE = Path(nw.__file__).parent


def snippets(page, language):
    """Each with the kind of device that a comment before it says it needs."""
    pattern = rf"(?:<!-- needs (\w+) -->\n)?```{language}\n(.*?)```"
    return re.findall(pattern, page.read_text(), re.DOTALL)


def each_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if snippets(p, language)], ids=lambda page: page.name
    )


@each_with("python")
def test_python_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"nw": nw}
    for needed, code in snippets(page, "python"):
        program = compile(code, page.name, "exec")
        if not needed or needed in [device.kind for device in nw.devices()]:
            exec(program, names)


@pytest.mark.needs_plain_build
@each_with("cpp")
def test_cpp_snippets_run_or_are_excerpts(page, tmp_path, monkeypatch):
    sources = "".join(
        path.read_text() for path in [*ROOT.glob("src/ops/**/*.*"), *ROOT.glob("include/**/*.h")]
    )
    # A page's Python may write the files that its C++ reads.
    if page.name == "onnx.md":
        test_python_snippets_run(page, tmp_path, monkeypatch)
    for _, code in snippets(page, "cpp"):
        if "int main()" not in code:
            assert "".join(code.split()) in "".join(sources.split())
            continue
        (tmp_path / "a.cpp").write_text(code)
        flags = [f"-I{PACKAGE}/include", f"-L{PACKAGE}", f"-Wl,-rpath,{PACKAGE}", "-lnumweft"]
        subprocess.run(["c++", "-std=c++20", "a.cpp", *flags], cwd=tmp_path, check=True)
        subprocess.run(["./a.out"], cwd=tmp_path, check=True, capture_output=True)


@each_with("sh")
def test_commands_run_or_are_targets(page, tmp_path):
    for name in "AB":
        np.save(tmp_path / f"{name}.npy", np.eye(2, dtype="float32"))
    environment = {**os.environ, "PATH": f"{PACKAGE}:{os.environ['PATH']}"}
    for line in "".join(code for _, code in snippets(page, "sh")).splitlines():
        if line.startswith("make "):
            assert f"\n{line.split()[1]}:" in (ROOT / "Makefile").read_text()
        else:
            subprocess.run(line, shell=True, cwd=tmp_path, env=environment, check=True)


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


def test_every_promised_name_is_there_with_a_docstring():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    stored, current = script["PAGE"].read_text(), script["page"]()
    assert script["promises_in"](stored) <= script["promises_in"](current)
    assert re.findall(r"^- (`.*`): $", current, re.MULTILINE) == []
    assert stored == current, "run `make docs`"


def test_the_support_table_is_up_to_date():
    assert support_table.PAGE.read_text() == support_table.page(), "run `make docs`"


def test_source_paths_in_the_manual_exist():
    for page in PAGES:
        for path in re.findall(r"`((?:src|python|include|tests)/[\w/.]*)`", page.read_text()):
            assert (ROOT / path).exists(), f"{page.name}: {path}"
