"""What a sync costs as its day fills up."""

import json
from functools import partial

from bench import Bench
from fleet import HOUR, START, Fleet
from measure import in_turn, run


def day(bench: Bench) -> None:
    """Both syncs read three hours. The first finds an empty day, and the last a nearly full one."""
    gpus, store = bench.gpus or 100_000, bench.folder / "day.db"
    print(f"The first and the last sync of a day of {gpus:,} GPUs, from a table into SQLite")
    first, between, last = (bench.folder / f"{name}.csv" for name in ["first", "between", "last"])
    Fleet(gpus, 3 * HOUR).write_table(first)
    Fleet(gpus, 3 * HOUR, start=START + 21 * HOUR).write_table(last)
    Fleet(gpus, 20 * HOUR, step=300, start=START + 3 * HOUR).write_table(between)
    status = bench.folder / "status.json"
    for name, program in bench.programs:
        store.unlink(missing_ok=True)
        sync = partial(run, program, "sync", "--store", store)
        [first_cost] = in_turn(1, [(f"{name}, the first sync", partial(sync, first))])
        sync(between)
        [last_cost] = in_turn(1, [(f"{name}, the last sync", partial(sync, last))])
        report = partial(run, program, "report", "--store", store)
        in_turn(1, [(f"{name}, a report of that day", report)])
        run(program, "store", "status", "--store", store, "--output", status)
        print(f"  The day takes {json.loads(status.read_text())['bytes'] / 1e6:,.1f} MB", end="")
        print(f", in a file of {store.stat().st_size / 1e6:,.1f} MB")
        ratio = last_cost.mebibytes / first_cost.mebibytes
        print(f"  The last sync's memory over the first's: {ratio:.2f}; the aim is at most 1")
    for file in [first, between, last, store]:
        file.unlink()
