"""Reports on a large fleet, on a long window, and on accounting without telemetry."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import Bench, during
from fleet import DAY, HOUR, Fleet
from measure import Cost, in_turn, run

STEP = 900
"""The store has a row for each hour, however many samples that had."""
ROWS_PER_FILE = 5_000_000
OVERLAP = 4 * HOUR
PRICE = ["--gpu-price", "2"]


def stores(bench: Bench, fleet: Fleet, programs: list[tuple[str, Path]]) -> list[Path]:
    """Each program fills a store of its own format, a few days at a time."""
    name = f"{fleet.gpus}-{fleet.seconds // DAY}-{fleet.job_hours}"
    paths = [bench.folder / f"{name}-{title.split()[-1]}.db" for title, _ in programs]
    missing = [
        (program, path)
        for (_, program), path in zip(programs, paths, strict=True)
        if not path.with_suffix(".done").exists()
    ]
    length = max(1, ROWS_PER_FILE * fleet.step // (fleet.gpus * DAY)) * DAY
    table = bench.folder / "days.csv"
    for start in range(0, fleet.seconds if missing else 0, length):
        seconds = min(length + OVERLAP, fleet.seconds - start)
        days = replace(fleet, start=fleet.start + start, seconds=seconds)
        days.write_table(table, order="card, second")
        for program, path in missing:
            run(program, "sync", table, "--store", path)
        table.unlink()
    for _, path in missing:
        path.with_suffix(".done").touch()
    return paths


def report(program: Path, store: Path, *options: str) -> Cost:
    return run(program, "report", "--store", store, *PRICE, *options)


def month(bench: Bench) -> None:
    fleet = Fleet(bench.gpus or 10_000, 30 * DAY, STEP)
    print(f"A month of {fleet.gpus:,} GPUs from the store")
    programs = zip(bench.programs, stores(bench, fleet, bench.programs), strict=True)
    work = [(name, partial(report, program, store)) for (name, program), store in programs]
    in_turn(bench.rounds, work)
    print("  The aim is 5 s and 512 MiB for 10,000 GPUs, and 60 s and 4 GiB for 100,000")


def year(bench: Bench) -> None:
    """It starts a year before the other benchmarks, because no report reaches past the present."""
    for job_hours in [6, 168]:
        fleet = Fleet(bench.gpus or 1_024, 365 * DAY, STEP, job_hours=job_hours)
        fleet = replace(fleet, start=fleet.start - fleet.seconds)
        print(f"A year of {fleet.gpus:,} GPUs from the store, with jobs of {job_hours} hours")
        (store,) = stores(bench, fleet, bench.programs[:1])
        short, long = in_turn(
            bench.rounds,
            [
                ("The last month", partial(report, bench.program, store, *during(-30 * DAY, 0))),
                ("The year", partial(report, bench.program, store)),
            ],
        )
        print(f"  Ratio: {long.mebibytes / short.mebibytes:.1f} in memory; the aim is at most 1.5")


def accounting(bench: Bench) -> None:
    """Argonne's log of Theta, from the folder of public data that GPUTHRIFT_DATA names."""
    if "GPUTHRIFT_DATA" not in os.environ:
        print("Skipped accounting alone: GPUTHRIFT_DATA is not set")
        return
    log = Path(os.environ["GPUTHRIFT_DATA"]) / "queues" / "alcf-theta"
    print("Theta's accounting alone: 14,374 jobs on 4,392 nodes")
    results = [bench.folder / f"theta-{number}.json" for number in range(len(bench.programs))]
    sources = [log / "jobs.txt.gz", log / "nodes.txt", *PRICE]
    in_turn(
        bench.rounds,
        [
            (name, partial(run, program, "report", *sources, "--output", result))
            for (name, program), result in zip(bench.programs, results, strict=True)
        ],
    )
    allocated = json.loads(results[0].read_text())["fleet"]["gpu_hours"]["allocated"]
    if abs(allocated - 11_335_554.7) > 0.1:
        raise SystemExit(f"The log has 11,335,554.7 GPU-hours, but the report has {allocated}")
    print("  The aim is 2 s and 512 MiB")
