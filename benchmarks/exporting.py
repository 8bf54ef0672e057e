"""The Parquet export: its memory, and whether DuckDB finds the report's totals in it."""

import json
import shutil
from functools import partial
from pathlib import Path

import duckdb

from bench import Bench, during
from fleet import DAY, HOUR, Fleet
from measure import in_turn, run

CLUSTERS = [
    "east",
    "7",
    "2026-04-01",
    "inf",
    "NULL",
    "../a b=c%20*?é",
    "__HIVE_DEFAULT_PARTITION__",
]
"""A path or a query engine could mistake these names."""
SUMS = {
    "working": "working_gpu_hours",
    "idle": "sparse_gpu_hours + dormant_gpu_hours",
    "dormant": "dormant_gpu_hours",
    "stuck": "stuck_gpu_hours",
    "unmeasured": "unmeasured_gpu_hours",
    "useful": "useful_gpu_hours",
}


def check_totals(bench: Bench, folder: Path, source: list[object]) -> None:
    """Compares both layouts with the report, by cluster and day."""
    bench.report(*source, "--by", "cluster,day")
    rows = json.loads((bench.folder / "report.json").read_text())["breakdown"]["rows"]
    wanted = {(row["key"]["cluster"], row["key"]["day"]): row["gpu_hours"] for row in rows}
    layouts = {"/*/*/*.parquet": "day", ".parquet": "make_timestamp(epoch_us(hour))::DATE"}
    for ending, day in layouts.items():
        for table, sums in [("hours", SUMS), ("cards", {"unallocated": "unallocated_gpu_hours"})]:
            for name, column in sums.items():
                query = (
                    f"SELECT cluster, {day}::TEXT, sum({column}) FROM read_parquet(?) GROUP BY ALL"
                )
                result = duckdb.execute(query, [f"{folder}/{table}{ending}"]).fetchall()
                found = {
                    (cluster or "(unknown)", date): total or 0 for cluster, date, total in result
                }
                for key in wanted.keys() | found.keys():
                    expected = wanted.get(key, {}).get(name) or 0
                    if abs(found.get(key, 0) - expected) > 1e-3:
                        raise SystemExit(
                            f"{table}{ending} has {found.get(key)} {name} GPU-hours for {key}, "
                            f"but the report has {expected}"
                        )


def check_names(bench: Bench, folder: Path) -> None:
    """A name is also read by itself, since DuckDB guesses a type from the names that it sees."""
    table, store, settings = (
        bench.folder / f"exported-names.{end}" for end in ["csv", "db", "toml"]
    )
    Fleet(8, 2 * DAY, step=300, free_tenths=3).write_table(table)
    settings.write_text(
        "".join(f"[[cluster]]\nname = '{name}'\nfiles = ['{table.name}']\n" for name in CLUSTERS)
    )
    run(bench.program, "sync", "--config", settings, "--store", store)
    run(bench.program, "store", "export", folder, "--store", store)
    check_totals(bench, folder, ["--store", store])
    names = [
        name
        for file in folder.glob("cards/day=2026-04-01/*/data.parquet")
        for (name,) in duckdb.execute(
            "SELECT DISTINCT cluster FROM read_parquet(?)", [str(file)]
        ).fetchall()
    ]
    if set(names) != set(CLUSTERS):
        raise SystemExit(f"DuckDB reads the clusters as {names}")


def export(bench: Bench) -> None:
    """Every export goes into one folder, so a stale row would show in the totals."""
    fleet = Fleet(bench.gpus or 1_024, 60 * DAY, step=HOUR // 4, free_tenths=3)
    print(f"The export of {fleet.gpus:,} GPUs")
    table, folder = bench.folder / "exported.csv", bench.folder / "exported"
    fleet.write_table(table)
    try:
        for number, (name, program) in enumerate(bench.programs):
            store = bench.folder / f"exported-{number}.db"
            run(program, "sync", table, "--store", store)
            for days in [60, 6]:
                source: list[object] = ["--store", store, *during(5 * HOUR, days * DAY)]
                write = partial(run, program, "store", "export", folder, *source)
                in_turn(bench.rounds, [(f"{name}, {days} days", write)])
                if program == bench.program:
                    check_totals(bench, folder, source)
        check_names(bench, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for file in bench.folder.glob("exported[-.]*"):
            file.unlink()
    print("  DuckDB finds the report's totals in both layouts, and the exact names of the clusters")
