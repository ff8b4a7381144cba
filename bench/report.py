"""The results of a run, their means, and their file."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# In a mean, no row counts for more than this, so that one great win cannot hide several losses.
CAP = 4
# What a row counts for if it fails, or is wrong.
FAILED_RATIO = 0.01


@dataclass
class Result:
    family: str
    name: str
    microseconds: float = 0
    # Each peer's microseconds, and the kernel in which the fastest spends longest.
    peers: dict[str, float] = field(default_factory=dict)
    peer_kernel: str = ""
    share_of_bound: float = 0
    first_call_seconds: float = 0
    error: float = 0
    fault: str = ""

    @property
    def peer(self) -> str:
        """The fastest one."""
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        """Above 1, we are ahead."""
        return FAILED_RATIO if self.fault else self.peers[self.peer] / self.microseconds

    def __str__(self) -> str:
        if self.fault:
            return f"{self.family:9} {self.name:62} FAILED: {self.fault}"
        return (
            f"{self.family:9} {self.name:62} {self.ratio:5.2f} {self.microseconds:10.1f} µs "
            f"{self.share_of_bound:4.0%} of bound, first {self.first_call_seconds:5.2f} s, "
            f"against {self.peer}"
        )


def mean_ratio(results: list[Result]) -> float:
    return statistics.geometric_mean(min(result.ratio, CAP) for result in results)


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


@dataclass
class Run:
    machine: dict[str, Any]
    seed: int
    results: list[Result]

    def families(self) -> dict[str, list[Result]]:
        """Each family's rows, the worst first."""
        grouped: dict[str, list[Result]] = {result.family: [] for result in self.results}
        for result in sorted(self.results, key=lambda result: result.ratio):
            grouped[result.family].append(result)
        return grouped

    def headline(self) -> float:
        """Each family counts alike, however many rows it has."""
        return statistics.geometric_mean(map(mean_ratio, self.families().values()))

    def summary(self) -> str:
        lines = [
            f"{family:9} {mean_ratio(rows):5.2f}, at worst {rows[0].ratio:.2f}: {rows[0].name}"
            for family, rows in self.families().items()
        ]
        return "\n".join([*lines, f"{'all':9} {self.headline():5.2f}, with seed {self.seed}"])

    def save(self, path: Path) -> None:
        """A row to a line, so that two runs can be compared by eye."""
        rows = ",\n".join(json.dumps(rounded(dataclasses.asdict(row))) for row in self.results)
        machine = json.dumps(self.machine)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'{{"machine": {machine},\n"seed": {self.seed},\n"rows": [\n{rows}\n]}}\n')

    @classmethod
    def load(cls, path: Path) -> "Run":
        stored = json.loads(path.read_text())
        return cls(stored["machine"], stored["seed"], [Result(**row) for row in stored["rows"]])
