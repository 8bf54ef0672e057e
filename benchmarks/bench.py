"""What every benchmark is given: the programs to measure, and a folder for its data."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fleet import START, Fleet
from measure import Cost, run


@dataclass(frozen=True)
class Bench:
    program: Path
    folder: Path
    rounds: int
    gpus: int | None
    baseline: Path | None

    @property
    def programs(self) -> list[tuple[str, Path]]:
        """The program, and the baseline if there is one, each with its name."""
        others = [("the baseline", self.baseline)] if self.baseline else []
        return [("gputhrift", self.program), *others]

    def table(self, fleet: Fleet, order: str = "second, card") -> Path:
        name = f"{fleet.gpus}-{fleet.seconds}-{fleet.step}-{fleet.free_tenths}-{order[:4]}.csv"
        path = self.folder / name
        if not path.exists():
            fleet.write_table(path.with_suffix(".part"), order)
            path.with_suffix(".part").rename(path)
            # Or the kernel would write it out during the first rounds.
            os.sync()
        return path

    def report(self, *sources: object) -> Cost:
        result = self.folder / "report.json"
        return run(self.program, "report", *sources, "--output", result)

    def last_report(self) -> str:
        report = json.loads((self.folder / "report.json").read_text())
        hours = report["fleet"]["gpu_hours"]
        states = ", ".join(f"{hours[key]:,.1f} {key}" for key in ["working", "idle", "dormant"])
        return "; ".join([states, *report["sources"][0]["notes"]])


def during(start: int, end: int) -> list[str]:
    first, last = (datetime.fromtimestamp(START + at, UTC).isoformat() for at in (start, end))
    return ["--from", first, "--to", last]
