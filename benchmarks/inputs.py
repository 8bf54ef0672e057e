"""Inputs beside the usual table: many short jobs, many small workloads, Parquet, stray times."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import duckdb

from bench import Bench
from fleet import DAY, HOUR, START, Fleet
from measure import Cost, in_turn, run

TASK_SECONDS = 120


def write(path: Path, query: str, options: str = "FORMAT csv") -> Path:
    duckdb.execute(f"COPY ({query}) TO ? ({options})", [str(path)])
    return path


def scaled(bench: Bench, usual: int) -> int:
    """The usual size stands for 1,024 GPUs."""
    return max(1, usual * (bench.gpus or 1_024) // 1_024)


def by_program(bench: Bench, name: str, *arguments: object) -> list[Cost]:
    """The program's cost, and then the baseline's if there is one."""
    work = [
        (f"{name}, {label}", partial(run, program, *arguments)) for label, program in bench.programs
    ]
    return in_turn(bench.rounds, work)


def print_ratios(bench: Bench, small: Sequence[Cost], large: Sequence[Cost]) -> None:
    for (label, _), one, other in zip(bench.programs, small, large, strict=False):
        time, memory = other.seconds / one.seconds, other.mebibytes / one.mebibytes
        print(f"  Ratio, {label}: {time:.1f} in time, {memory:.1f} in memory")


def write_array_tasks(folder: Path, count: int) -> list[Path]:
    """Arrays of 1,000 tasks keep 64 GPUs busy. The telemetry names each task by its raw id."""

    def moment(seconds: str) -> str:
        return f"strftime(make_timestamp(({START} + {seconds}) * 1000000), '%Y-%m-%dT%H:%M:%S')"

    tasks = f"""
        SELECT 1000 + task AS id, 'n' || task % 64 // 8 AS node, task % 8 AS gpu,
               task // 64 * {TASK_SECONDS} AS start,
               task // 1000 * 1000 // 64 * {TASK_SECONDS} AS submit
        FROM range({count}) t(task)"""
    accounting = f"""
        SELECT id // 1000 * 1000 || '_' || id % 1000 AS JobID, id AS JobIDRaw,
               'u' || id // 1000 % 7 AS "User", 't' || id // 1000 % 3 AS Account,
               'COMPLETED' AS State, {moment("submit")} AS Submit, {moment("start")} AS "Start",
               {moment(f"start + {TASK_SECONDS}")} AS "End", node AS NodeList,
               'cpu=8,mem=64G,gres/gpu=1' AS AllocTRES
        FROM ({tasks})"""
    telemetry = f"""
        SELECT {START} + start + second AS timestamp, node, gpu, 'H100-SXM' AS model,
               id AS workload, hash(id, second) % 100 AS gpu_util, 9000 AS memory_used_mib
        FROM ({tasks}), range(0, {TASK_SECONDS}, 30) s(second) ORDER BY timestamp, id"""
    return [
        write(folder / "tasks.sacct", accounting, "FORMAT csv, DELIMITER '|'"),
        write(folder / "tasks.csv", telemetry),
    ]


def tasks(bench: Bench) -> None:
    print("Two-minute array tasks, with accounting and labels")
    costs = []
    for count in [scaled(bench, 15_000), 10 * scaled(bench, 15_000)]:
        files = write_array_tasks(bench.folder, count)
        costs.append(by_program(bench, f"{count:,} tasks", "report", *files, "--gpu-price", 2))
        for file in files:
            file.unlink()
    print_ratios(bench, *costs)
    print("  The aim is at most 11 times the time")


def write_notebooks(folder: Path, count: int) -> Path:
    """Each has a GPU of its own for three hours, and seldom uses it."""
    query = f"""
        SELECT second AS timestamp, 'n' || card // 8 AS node, card % 8 AS gpu, 'H100-SXM' AS model,
               'lab' AS tenant, 'notebook-' || card AS workload, 'interactive' AS class,
               if(hash(second, card) % 100 < 15, 20 + hash(card, second) % 40, 3) AS gpu_util,
               2000 + hash(card) % 9000 AS memory_used_mib
        FROM range({START}, {START + 3 * HOUR}, 300) t(second), range({count}) c(card)
        ORDER BY second, card"""
    return write(folder / "notebooks.csv", query)


def notebooks(bench: Bench) -> None:
    """The baseline gets only the smallest number, because its memory grows with the square."""
    usual = scaled(bench, 20_000)
    print("Interactive workloads of one tenant at once")
    for count in [usual, 2 * usual, 10 * usual]:
        file = write_notebooks(bench.folder, count)
        programs = bench.programs if count == usual else bench.programs[:1]
        commands = [["plan", "--gpu", "H100"], ["report", "--gpu-price", "2"]]
        work = [
            (f"{count:,}, {command[0]}, {label}", partial(run, program, *command, file))
            for command in commands
            for label, program in programs
        ]
        in_turn(bench.rounds, work)
        file.unlink()
    print("  The aim is 600 MiB for 20,000, and linear growth")


def parquet(bench: Bench) -> None:
    fleet = Fleet(bench.gpus or 1_024, 7 * DAY)
    text = bench.table(fleet)
    quoted = str(text).replace("'", "''")
    rows = f"SELECT * FROM read_csv('{quoted}')"
    typed = write(bench.folder / "week.parquet", rows, "FORMAT parquet")
    print(f"A week of {fleet.gpus:,} GPUs, as {typed.stat().st_size / 1e6:.0f} MB of Parquet")
    work = [
        (f"{name}, {label}", partial(run, program, "report", file))
        for label, program in bench.programs
        for name, file in [("CSV", text), ("Parquet", typed)]
    ]
    costs = in_turn(bench.rounds, work)
    print_ratios(bench, costs[0::2], costs[1::2])
    print("  The aim is under 1 in time")
    reports = []
    for file in [text, typed]:
        bench.report(file)
        report = json.loads((bench.folder / "report.json").read_text())
        reports.append([report[key] for key in ["fleet", "tenants", "findings"]])
    typed.unlink()
    if reports[0] != reports[1]:
        raise SystemExit("The reports on CSV and on Parquet differ")


def stray(bench: Bench) -> None:
    gpus = scaled(bench, 512)
    query = f"""
        SELECT {START} + second AS timestamp, 'n' || card // 8 AS node, card % 8 AS gpu,
               'H100-SXM' AS model, 't' AS tenant, 'w' || card AS workload, 50 AS gpu_util
        FROM unnest([{-3 * 365 * DAY}, 0, 60, 120]) t(second), range({gpus}) c(card)
        ORDER BY second, card"""
    file = write(bench.folder / "stray.csv", query)
    print(f"{file.stat().st_size / 1e3:.0f} KB of {gpus:,} GPUs, with one scrape three years back")
    by_program(bench, "report", "report", file, "--gpu-price", 2)
    file.unlink()
