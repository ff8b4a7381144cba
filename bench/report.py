"""The results as a table and as a chart."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from bench.rows import OURS


@dataclass
class Result:
    group: str
    name: str
    microseconds: dict[str, float]
    errors: dict[str, float]
    note: str
    flops: float
    bytes_moved: float

    @property
    def peer(self) -> str:
        """The fastest one."""
        return min(
            (name for name in self.microseconds if name != OURS), key=self.microseconds.__getitem__
        )

    @property
    def ratio(self) -> float:
        """Above 1, we are ahead."""
        return self.microseconds[self.peer] / self.microseconds[OURS]

    @property
    def rate(self) -> str:
        if self.flops:
            return f"{self.flops / self.microseconds[OURS] / 1e6:.3g} TFLOPS"
        return (
            f"{self.bytes_moved / self.microseconds[OURS] / 1e3:.0f} GB/s"
            if self.bytes_moved
            else ""
        )


def group_ratios(results: list[Result]) -> dict[str, float]:
    groups = dict.fromkeys(result.group for result in results)
    return {
        group: statistics.geometric_mean(r.ratio for r in results if r.group == group)
        for group in groups
    }


def table(results: list[Result]) -> str:
    lines = [f"{'':30} {'µs':>9} {'':13} {'peer µs':>9} {'':14} {'ratio':>5}  {'error':>7}"]
    for group, ratio in group_ratios(results).items():
        lines.append(f"{group:79} {ratio:5.2f}")
        lines += [
            f"  {r.name:28} {r.microseconds[OURS]:9.2f} {r.rate:13} {r.microseconds[r.peer]:9.2f} "
            f"{r.peer[:14]:14} {r.ratio:5.2f}  {r.errors[OURS]:7.1e}  {r.note}"
            for r in results
            if r.group == group
        ]
    return "\n".join(lines)


def draw_chart(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.28 * len(results)), layout="constrained")
    axes = figure.subplots()
    ratios = [result.ratio for result in results]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh([f"{r.group}: {r.name}" for r in results], ratios, color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.set(title=title, xlabel="the fastest peer's time over numweft's")
    figure.savefig(path)
