"""Times commands, in turn, so that a change in the machine's speed touches each alike."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:7.2f} s, {self.processor_seconds:7.2f} s on the processor, "
            f"{self.mebibytes:6,.0f} MiB"
        )


def run(*command: object) -> Cost:
    """A child's peak starts at its parent's size, so GNU time stands between them."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "--format=%U %S %M", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return Cost(seconds, user + system, kibibytes / 1024)


def mean_of(times: int, do: Callable[[], Cost]) -> Cost:
    costs = [do() for _ in range(times)]
    return Cost(
        statistics.mean(cost.seconds for cost in costs),
        statistics.mean(cost.processor_seconds for cost in costs),
        max(cost.mebibytes for cost in costs),
    )


def in_turn(rounds: int, work: Sequence[tuple[str, Callable[[], Cost]]]) -> list[Cost]:
    """Prints and returns each one's median times and highest memory."""
    results = [[do() for _, do in work] for _ in range(rounds)]
    costs = [
        Cost(
            statistics.median(cost.seconds for cost in column),
            statistics.median(cost.processor_seconds for cost in column),
            max(cost.mebibytes for cost in column),
        )
        for column in zip(*results, strict=True)
    ]
    for (name, _), cost in zip(work, costs, strict=True):
        print(f"  {name:44} {cost}", flush=True)
    return costs
