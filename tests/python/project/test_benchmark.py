"""The benchmark draws its rows, checks its results, and has written the manual's figures."""

import sys
from pathlib import Path

import numweft as nw
import pytest

sys.path.append(str(Path(__file__).parents[3]))

from bench import machine, page
from bench.families import FAMILIES, tickets
from bench.report import Result, Run


def names(seed, kind):
    return [ticket.row().name for ticket in tickets(seed, kind, 2)]


@pytest.mark.parametrize("kind", ["cpu", "cuda", "webgpu"])
def test_a_seed_repeats_its_rows_and_another_gives_new_ones(kind):
    first = names(1, kind)
    assert names(1, kind) == first
    assert len(set(first) & set(names(3, kind))) < len(first) / 10


def test_a_wrong_result_is_not_timed():
    row = next(tickets(1, "cpu", 1)).row()
    row.peers("cpu")
    result = row.ours("cpu").calls[0]()
    assert row.check(result) < 1e-6
    for wrong in [result * 1.01, result * nw.nan, result[1:]]:
        with pytest.raises(AssertionError):
            row.check(wrong)


def test_a_peer_that_is_held_back_is_refused(monkeypatch):
    for name in machine.LIMITING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    assert machine.held_back("AVX-512", {"OpenBLAS": "SkylakeX", "PyTorch": "AVX512"}) == []
    assert machine.held_back("AVX2", {"OpenBLAS": "Haswell"}) == []
    assert "Haswell" in machine.held_back("AVX-512", {"OpenBLAS": "Haswell"})[0]
    monkeypatch.setenv("MKL_ENABLE_INSTRUCTIONS", "AVX2")
    assert machine.held_back("AVX-512", {}) == ["MKL_ENABLE_INSTRUCTIONS is set"]


def test_means_cap_wins_and_count_failures():
    def result(family, peer_time):
        return Result(family, "", 1, {"slow": 1000, "fast": peer_time})

    run = Run({}, 0, [result("a", 100), result("a", 0.25), result("b", 4)])
    assert run.headline() == pytest.approx(2)
    run.results.append(Result("c", "", fault="wrong"))
    assert run.headline() == pytest.approx(0.04 ** (1 / 3))


def test_the_published_figures_are_those_of_whole_runs():
    for run in page.runs():
        assert list(run.families()) == list(FAMILIES)
    for path, text in page.files().items():
        assert path.read_text() == text, "run `make docs`"
