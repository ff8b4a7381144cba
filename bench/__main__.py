"""Times numweft beside its peers, on rows that are drawn from a seed."""

import argparse
import multiprocessing
import os
import random
import re
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numweft as nw

from bench import machine
from bench.families import Ticket, tickets
from bench.inputs import peer_device
from bench.measure import forget, measure, survey_peers
from bench.report import Result, Run
from bench.starting import CACHE_VARIABLES
from bench.timing import ROUNDS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("--device", help="the best one by default")
    parser.add_argument("--only", default="", help="a regular expression for 'family: row'")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="new by default")
    parser.add_argument("--draws", type=int, default=2, help="rows of each kind")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="to take the median of")
    parser.add_argument("--workers", type=int, default=2, help="to compile the peers' kernels")
    parser.add_argument("--output", type=Path, default=Path("build/bench"), help="for the JSON")
    return parser.parse_args()


def survey(chosen: list[Ticket], device: str, workers: int) -> dict[Ticket, dict[str, str]]:
    print(f"Compiling and profiling the peers of {len(chosen)} rows", flush=True)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        # The models are listed last, and take longest.
        jobs = {ticket: pool.submit(survey_peers, ticket, device) for ticket in reversed(chosen)}
    # A row that failed here fails again when it is timed, and is reported then.
    return {ticket: {} if job.exception() else job.result() for ticket, job in jobs.items()}


def main() -> None:
    arguments = parse_arguments()
    device = str(nw.Device(arguments.device or nw.best_device()))
    info = nw.describe_device(device)
    if device == "cpu" or peer_device(device) == "cpu":
        ours = nw.describe_device("cpu").architecture
        if complaints := machine.held_back(ours, machine.instruction_sets()):
            sys.exit(
                f"A peer is not at its best: {'; '.join(complaints)}. Unset such variables, and "
                "OPENBLAS_CORETYPE and ATEN_CPU_CAPABILITY, or hold ours back with NUMWEFT_CPU_ISA."
            )
    chosen = [
        ticket
        for ticket in tickets(arguments.seed, info.device.kind, arguments.draws)
        if re.search(arguments.only, f"{ticket.family}: {ticket.row().name}")
    ]
    if not chosen:
        sys.exit(f"no row matches {arguments.only!r}")

    kernels = survey(chosen, device, arguments.workers)
    machine.set_up_peers()
    run = Run(machine.describe_machine(device), arguments.seed, [])
    for ticket in chosen:
        try:
            result = measure(ticket, device, arguments.rounds, kernels[ticket])
        except Exception as error:
            # The other rows take minutes, and are still worth having.
            traceback.print_exc()
            result = Result(ticket.family, ticket.row().name, fault=repr(error)[:200])
        print(result, flush=True)
        run.results.append(result)
        run.save(arguments.output / f"{info.device.kind}.json")
        forget(device)
    print(run.summary())
    sys.exit(any(result.fault for result in run.results))


if __name__ == "__main__":
    # With empty caches, a first call includes the compilation of its kernels.
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(dict.fromkeys(CACHE_VARIABLES, folder), KINETO_LOG_LEVEL="6")
        main()
