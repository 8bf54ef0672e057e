"""Measures gputhrift beside DuckDB and Prometheus, and prints ratios. See docs/speed.md."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import exporting
import inputs
import servers
import serving
import storing
import windows
from bench import Bench, during
from bill import HOURS, Bill
from fleet import DAY, HOUR, START, Fleet, spill_to
from measure import Cost, in_turn, mean_of, run

WEEK = 7 * DAY
GROUP_BY = "SELECT tenant, count(*) / 60, avg(gpu_util) FROM read_csv($file) GROUP BY tenant"
WINDOW = """
    SELECT tenant, count(*) / 60, count(*) FILTER (recent < 20) / 60 FROM (
        SELECT tenant, avg(gpu_util) OVER (
            PARTITION BY workload ORDER BY timestamp RANGE INTERVAL 30 MINUTES PRECEDING
        ) AS recent FROM read_csv($file)
    ) GROUP BY tenant"""
IDLE_RULE = "avg_over_time(DCGM_FI_DEV_GPU_UTIL[30m]) < 20"
WITH_TENSOR = f"{IDLE_RULE} and avg_over_time(DCGM_FI_PROF_PIPE_TENSOR_ACTIVE[30m]) < 0.05"


def duckdb(query: str, file: Path) -> Cost:
    program = "import duckdb, sys; duckdb.execute(sys.argv[1], {'file': sys.argv[2]}).fetchall()"
    return run(sys.executable, "-c", program, query, file)


def table(bench: Bench) -> None:
    fleet = Fleet(bench.gpus or 1_024, WEEK)
    file = bench.table(fleet)
    print(f"A week of {fleet.gpus:,} GPUs: {fleet.rows:,} rows, {file.stat().st_size / 1e6:.0f} MB")
    others = bench.programs[1:]
    text, as_json, plain, window, *_ = in_turn(
        bench.rounds,
        [
            ("gputhrift report, all levers", partial(run, bench.program, "report", file)),
            ("The same, with every finding as JSON", partial(bench.report, file)),
            ("DuckDB, GROUP BY", partial(duckdb, GROUP_BY, file)),
            ("DuckDB, the 30-minute window", partial(duckdb, WINDOW, file)),
            *[
                (f"The report, with {name}", partial(run, it, "report", file))
                for name, it in others
            ],
        ],
    )
    for name, ours in [("text", text), ("JSON", as_json)]:
        ratios = ours.seconds / window.seconds, ours.seconds / plain.seconds
        print(f"  Ratio, {name}: {ratios[0]:.2f} to the window, {ratios[1]:.2f} to GROUP BY")


def growth(bench: Bench) -> None:
    gpus = bench.gpus or 1_024
    week = Fleet(gpus, WEEK)
    others = [
        ("Ten times the days", Fleet(gpus, 10 * WEEK), "second, card"),
        ("Ten times the GPUs", Fleet(10 * gpus, WEEK), "second, card"),
        ("Ten times the samples in each hour", Fleet(gpus, WEEK, step=6), "second, card"),
        ("In random order", week, "hash(second, card)"),
    ]
    for name, fleet, order in others:
        one_week, file = partial(bench.report, bench.table(week)), bench.table(fleet, order)
        # The week runs ten times, so that both sides meet as much of the machine's noise.
        small, large = in_turn(
            bench.rounds,
            [("The week", partial(mean_of, 10, one_week)), (name, partial(bench.report, file))],
        )
        time, memory = large.seconds / small.seconds, large.mebibytes / small.mebibytes
        print(f"  Ratio: {time:.1f} in time, {memory:.1f} in memory")
        # Each is up to 8 GB.
        file.unlink()


def prometheus(bench: Bench) -> None:
    fleet = Fleet(bench.gpus or 256, WEEK)
    print(f"A week of {fleet.gpus:,} GPUs in Prometheus")
    with servers.prometheus(fleet, bench.folder / f"prometheus-{fleet.gpus}") as url:

        def evaluate(rule: str) -> Cost:
            query = [f"query={rule}", f"start={START}", f"end={START + WEEK}", f"step={fleet.step}"]
            options = [word for part in query for word in ("--data-urlencode", part)]
            return run("curl", "--silent", "--fail", *options, f"{url}/api/v1/query_range")

        source = ["--prometheus", url, *during(0, WEEK)]
        plain, both, ours = in_turn(
            bench.rounds,
            [
                ("Prometheus, the idle rule", partial(evaluate, IDLE_RULE)),
                ("Prometheus, the rule with tensor activity", partial(evaluate, WITH_TENSOR)),
                ("gputhrift report", partial(bench.report, *source)),
            ],
        )
    ratios = ours.seconds / plain.seconds, ours.seconds / both.seconds
    print(f"  Ratio: {ratios[0]:.2f} to the rule, {ratios[1]:.2f} with tensor activity")


def reduction(bench: Bench) -> None:
    for step in [60, 15]:
        fleet = Fleet(bench.gpus or 256, 2 * DAY, step)
        print(
            f"Two days of {fleet.gpus:,} GPUs at {step} s in VictoriaMetrics: {4 * fleet.rows:,} values"
        )
        with servers.victoria_metrics(
            fleet, bench.folder / f"reduction-{fleet.gpus}-{step}"
        ) as url:
            for name, path in [("raw", "never"), ("reduced", "always")]:
                source = ["--prometheus", url, f"--reduce={path}", *during(0, fleet.seconds)]
                in_turn(
                    bench.rounds, [(f"gputhrift report, {name}", partial(bench.report, *source))]
                )
                print(f"    {bench.last_report()}")


def sync(bench: Bench) -> None:
    """The last hour, with the two before it that it is judged by, into an empty store."""
    fleet = Fleet(bench.gpus or 100_000, 3 * HOUR)
    print(f"An hour of {fleet.gpus:,} GPUs, from VictoriaMetrics into SQLite")
    store = bench.folder / "store"
    with servers.victoria_metrics(fleet, bench.folder / f"victoria-{fleet.gpus}") as url:

        def collect() -> Cost:
            shutil.rmtree(store, ignore_errors=True)
            store.mkdir()
            source = ["--prometheus", url, *during(2 * HOUR, 3 * HOUR)]
            return run(bench.program, "sync", *source, "--store", store / "fleet.db")

        in_turn(bench.rounds, [("gputhrift sync", collect)])
    bench.report("--store", store / "fleet.db")
    print(f"  Stored: {bench.last_report()}")


def replay(bench: Bench) -> None:
    """No node of a fleet that is paid for in advance can be given back, so no work is placed."""
    fleet = Fleet(bench.gpus or 1_024, 30 * DAY, free_tenths=3)
    file = bench.table(fleet)
    print(f"A month of {fleet.gpus:,} GPUs, 70% occupied: {fleet.rows:,} rows")
    rented, prepaid = bench.folder / "rented.toml", bench.folder / "prepaid.toml"
    rented.write_text("[[price]]\nrate = 4\n")
    prepaid.write_text("[[price]]\nrate = 4\ncommitted = true\n")
    cases = [
        ("Rented nodes, with the replay", bench.program, rented),
        ("Prepaid nodes, where no work is placed", bench.program, prepaid),
    ]
    if bench.baseline:
        cases.append(("Rented nodes, with the baseline program", bench.baseline, rented))
    ours, *others = in_turn(
        bench.rounds,
        [
            (name, partial(run, program, "report", file, "--config", settings))
            for name, program, settings in cases
        ],
    )
    for name, other in zip(["prepaid nodes", "the baseline"], others, strict=False):
        print(f"  Ratio to {name}: {ours.seconds / other.seconds:.2f}; the aim is at most 1.5")


def bill(bench: Bench) -> None:
    """At 1,024 GPUs, it has five million rows."""
    nodes = max(1, (bench.gpus or 1_024) // 8)
    month = Bill(nodes, resources=55 * nodes)
    print(f"A bill of {month.rows:,} rows, of which {nodes * HOURS:,} are for GPU nodes")
    listing = bench.folder / "nodes.json"
    month.write_listing(listing)
    for name in ["CSV", "Parquet"]:
        file = bench.folder / f"bill.{name.lower()}"
        month.write(file)
        read = partial(bench.report, listing, file, *during(0, HOURS * HOUR))
        in_turn(
            bench.rounds,
            [(f"gputhrift report, {file.stat().st_size / 1e6:.0f} MB of {name}", read)],
        )
        billed = json.loads((bench.folder / "report.json").read_text())["reconciliation"]["billed"]
        if abs(billed - month.gpu_cost) > 0.01:
            raise SystemExit(f"The GPU rows cost {month.gpu_cost}, but the report has {billed}")
        file.unlink()
    print("  The aim is under 512 MiB")


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    benchmark.__name__: benchmark
    for benchmark in [
        table,
        growth,
        prometheus,
        reduction,
        sync,
        storing.day,
        replay,
        bill,
        windows.month,
        windows.year,
        windows.accounting,
        serving.server,
        exporting.export,
        inputs.tasks,
        inputs.notebooks,
        inputs.parquet,
        inputs.stray,
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=["all", *BENCHMARKS])
    parser.add_argument("--program", type=Path, default=Path("target/release/gputhrift"))
    parser.add_argument("--folder", type=Path, default=Path("target/benchmarks"), help="for data")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gpus", type=int, help="in place of each benchmark's own number")
    parser.add_argument("--baseline", type=Path, help="an earlier version, to compare with")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    spill_to(options.folder)
    bench = Bench(
        options.program, options.folder.resolve(), options.rounds, options.gpus, options.baseline
    )
    for name in BENCHMARKS if "all" in options.benchmarks else options.benchmarks:
        BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
