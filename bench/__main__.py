import argparse
import dataclasses
import json
import re
import sys
import traceback
from pathlib import Path

import numpy as np
import numweft as nw
import torch

from bench import (
    cliffs,
    everyday,
    linear_algebra,
    networks,
    other_products,
    products,
    sampling,
    sparse,
    streaming,
    training,
)
from bench.report import Result, draw_chart, group_ratios, table
from bench.rows import OURS, Row, peer_device
from bench.timing import GRAPH_MICROSECONDS, ROUNDS, as_graph, microseconds, race


def run(row: Row, device: str, rounds: int) -> Result:
    field = row.prepare(device)
    contenders = list(field.contenders)
    if field.allows_graphs and peer_device(device) == "cuda":
        peers = [each for each in contenders if each.name != OURS]
        contenders += [
            as_graph(peer) for peer in peers if microseconds(peer, 20, device) < GRAPH_MICROSECONDS
        ]
    times = race(contenders, device, rounds)
    return Result(row.group, row.name, times, field.errors, field.note, row.flops, row.bytes_moved)


def main() -> None:
    parser = argparse.ArgumentParser("bench", description="Times numweft beside its peers.")
    parser.add_argument("--device", default=str(nw.best_device()))
    parser.add_argument("--only", default="", help="a regular expression for 'group: row'")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="to take the median of")
    parser.add_argument(
        "--output", type=Path, default=Path("build/bench"), help="for the JSON and the chart"
    )
    arguments = parser.parse_args()
    info = nw.describe_device(arguments.device)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(nw.get_num_threads())

    listed = [
        row
        for area in (
            products,
            other_products,
            streaming,
            training,
            networks,
            linear_algebra,
            sampling,
            sparse,
            cliffs,
            everyday,
        )
        for row in area.rows(info.device.kind)
    ]
    rows = [row for row in listed if re.search(arguments.only, f"{row.group}: {row.name}")]
    if not rows:
        parser.error(f"no row matches {arguments.only!r}")
    results, failed = [], []
    for number, row in enumerate(rows, 1):
        end = "\r" if sys.stderr.isatty() else "\n"
        print(
            f"[{number}/{len(rows)}] {row.group}: {row.name:40}",
            end=end,
            file=sys.stderr,
            flush=True,
        )
        try:
            results.append(run(row, str(info.device), arguments.rounds))
        except KeyboardInterrupt:
            failed += [each.name for each in rows[number - 1 :]]
            break
        except Exception:
            # The other rows took minutes, and are still worth having.
            traceback.print_exc()
            failed.append(row.name)

    title = f"{info.name} ({info.device.kind}), {nw.get_num_threads()} CPU threads"
    print(f"{title:79}\n{table(results)}")
    report = {
        "device": title,
        "versions": {
            "numweft": nw.__version__,
            "torch": torch.__version__,
            "numpy": np.__version__,
        },
        "groups": group_ratios(results),
        "rows": [{**dataclasses.asdict(result), "ratio": result.ratio} for result in results],
    }
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / f"{info.device.kind}.json").write_text(json.dumps(report, indent=2))
    draw_chart(results, title, arguments.output / f"{info.device.kind}.svg")
    if failed:
        sys.exit(f"these rows did not finish: {'; '.join(failed)}")


main()
