"""Writes Slurm's accounting of a busy cluster and its list of nodes: jobs.py FOLDER JOBS."""

import heapq
import random
import sys
import time
from pathlib import Path

START = 1_735_689_600
GPUS_PER_NODE = 8
SIZES = [1, 2, 4, 8, 16]
WEIGHTS = [70, 14, 9, 6, 1]
MEAN_SECONDS = 2_400
LOAD = 0.9


def stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START + second))


def write(folder: Path, jobs: int, nodes: int) -> list[Path]:
    """The jobs start in the order of their submission, on the fullest nodes that have room."""
    chance = random.Random(1)
    mean_size = sum(size * weight for size, weight in zip(SIZES, WEIGHTS, strict=True)) / sum(
        WEIGHTS
    )
    gap = mean_size * MEAN_SECONDS / (LOAD * nodes * GPUS_PER_NODE)
    free = [GPUS_PER_NODE] * nodes
    by_free: list[set[int]] = [set() for _ in range(GPUS_PER_NODE)] + [set(range(nodes))]
    ends: list[tuple[int, int, list[int]]] = []

    def change(node: int, gpus: int) -> None:
        by_free[free[node]].remove(node)
        free[node] += gpus
        by_free[free[node]].add(node)

    def end_one() -> int:
        end, gpus, held = heapq.heappop(ends)
        for node in held:
            change(node, gpus)
        return end

    accounting, listing = folder / f"sacct-{jobs}.txt", folder / "nodes.txt"
    submitted, start = 0.0, 0
    with accounting.open("w") as file:
        file.write(
            "JobID|User|Account|Partition|State|Submit|Start|End|TimelimitRaw|NodeList|AllocTRES\n"
        )
        for number, size in enumerate(chance.choices(SIZES, WEIGHTS, k=jobs), 1):
            submitted += chance.expovariate(1 / gap)
            start = max(start, int(submitted))
            each, width = min(size, GPUS_PER_NODE), max(1, size // GPUS_PER_NODE)
            while ends and (ends[0][0] <= start or sum(map(len, by_free[each:])) < width):
                start = max(start, end_one())
            held = []
            for _ in range(width):
                held.append(next(node for room in by_free[each:] for node in room))
                change(held[-1], -each)
            length = 1 + int(chance.expovariate(1 / MEAN_SECONDS))
            heapq.heappush(ends, (start + length, each, held))
            user = chance.randrange(200)
            times = "|".join(map(stamp, [int(submitted), start, start + length]))
            names = ",".join(f"n{node}" for node in held)
            file.write(
                f"{number}|u{user}|t{user % 20}|gpu|COMPLETED|{times}|{60 * (1 + length // 1_800)}|{names}|"
                f"cpu={8 * size},mem={64 * size}G,gres/gpu={size},gres/gpu:h100={size}\n"
            )
    listing.write_text(
        "".join(
            f"NodeName=n{node}\n   CPUTot=96\n   Gres=gpu:h100:{GPUS_PER_NODE}\n   RealMemory=1024000\n"
            "   State=MIXED\n   Partitions=gpu\n\n"
            for node in range(nodes)
        )
    )
    return [accounting, listing]


if __name__ == "__main__":
    print(*write(Path(sys.argv[1]).resolve(), int(sys.argv[2]), nodes=64))
