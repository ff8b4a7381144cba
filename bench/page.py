"""Writes the manual's tables and the README's figures and chart from the runs in bench/results."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

from bench.report import Result, Run, mean_ratio

ROOT = Path(__file__).parents[1]
KIND_NAMES = {"cuda": "CUDA", "webgpu": "WebGPU", "cpu": "CPU"}
WORST_ROWS = 2


def runs() -> list[Run]:
    loaded = [Run.load(path) for path in sorted((ROOT / "bench/results").glob("*.json"))]
    return sorted(loaded, key=lambda run: list(KIND_NAMES).index(run.machine["kind"]))


def title(run: Run) -> str:
    machine = run.machine
    cores = f"{machine['threads']} cores of " if machine["kind"] == "cpu" else ""
    return f"{KIND_NAMES[machine['kind']]}: {cores}{machine['name']}"


def duration(seconds: float) -> str:
    scale, unit = next(
        (each for each in [(1, "s"), (1e3, "ms")] if seconds * each[0] >= 0.9995), (1e6, "µs")
    )
    return f"{seconds * scale:.3g} {unit}"


def table_row(result: Result) -> str:
    if result.fault:
        return f"| | `{result.name}` | failed | | | | |"
    return (
        f"| | `{result.name}` | {result.ratio:.2f} | {duration(result.microseconds / 1e6)} "
        f"| {result.share_of_bound:.0%} | {duration(result.first_call_seconds)} | {result.peer} |"
    )


def section(run: Run) -> str:
    chosen = [f"{name} runs {kernel}" for name, kernel in run.machine["instruction_sets"].items()]
    versions = [f"{name} {version}" for name, version in run.machine["versions"].items()]
    lines = [
        f"## {title(run)}",
        "",
        f"Seed {run.seed}; {', '.join(versions)}.{''.join(f' {each}.' for each in chosen)}",
        "",
        "| Family | Row | Ratio | Our time | Of the bound | First call | Fastest peer |",
        "|---|---|---|---|---|---|---|",
        f"| **All** | {len(run.results)} rows | **{run.headline():.2f}** | | | | |",
    ]
    for family, rows in run.families().items():
        ahead = f"Ahead in {sum(row.ratio >= 1 for row in rows)} of {len(rows)}"
        lines.append(f"| **{family}** | {ahead} | **{mean_ratio(rows):.2f}** | | | | |")
        lines += map(table_row, rows if family == "models" else [*rows[:WORST_ROWS], rows[-1]])
    return "\n".join(lines)


def headline(loaded: list[Run]) -> str:
    lines = [f"| {title(run)} | **{run.headline():.2f}** |" for run in loaded]
    return "\n".join(["| Device | Times as fast as the fastest peer |", "|---|---|", *lines])


def chart(loaded: list[Run]) -> str:
    """A panel for each run, with a bar for each family and a line at the ratio 1."""
    left, panel, step, top = 80, 240, 20, 44
    families = list(dict.fromkeys(family for run in loaded for family in run.families()))
    bottom = top + step * (len(families) + 1)
    shapes = [
        f'<text x="{left - 8}" y="{top + step * line + 12}" text-anchor="end">{family}</text>'
        for line, family in enumerate([*families, "all"])
    ]
    for column, run in enumerate(loaded):
        start = left + panel * column
        means = {family: mean_ratio(rows) for family, rows in run.families().items()}
        unit = (panel - 50) / max(2, *means.values())
        for line, words in enumerate(title(run).split(": ")):
            shapes.append(f'<text x="{start}" y="{16 + 16 * line}">{escape(words[:36])}</text>')
        for family, ratio in (means | {"all": run.headline()}).items():
            y = top + step * [*families, "all"].index(family)
            colour = "#2b6cb0" if ratio >= 1 else "#c05621"
            width = round(unit * ratio)
            shapes += [
                f'<rect x="{start}" y="{y}" width="{width}" height="15" fill="{colour}"/>',
                f'<text x="{start + unit * max(ratio, 1) + 4:.0f}" y="{y + 12}">{ratio:.2f}</text>',
            ]
        shapes.append(f'<path d="M{start + unit:.0f} {top - 4}V{bottom}" stroke="black"/>')
    size = f'width="{left + panel * len(loaded)}" height="{bottom + 6}" font-size="12"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def with_generated_part(path: Path, text: str) -> str:
    pattern = r"(?<=<!-- bench.page begins -->\n).*(?=<!-- bench.page ends -->)"
    return re.sub(pattern, lambda _: f"\n{text}\n\n", path.read_text(), flags=re.DOTALL)


def files() -> dict[Path, str]:
    """Each file that holds figures, with the text that it should have."""
    loaded = runs()
    page, readme = ROOT / "docs/performance.md", ROOT / "README.md"
    return {
        page: with_generated_part(page, "\n\n".join(map(section, loaded))),
        readme: with_generated_part(readme, headline(loaded)),
        ROOT / "docs/headline.svg": chart(loaded),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
