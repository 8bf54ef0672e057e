"""A generated fleet, the same on every run, in the forms that the benchmarks need."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

duckdb.execute("SET enable_progress_bar = false")

HOUR = 3_600
DAY = 24 * HOUR
START = 1_775_001_600  # 2026-04-01
METRICS = {
    "DCGM_FI_DEV_GPU_UTIL": "gpu_util",
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": "tensor_active",
    "DCGM_FI_DEV_FB_USED": "memory_used_mib",
    "DCGM_FI_DEV_POWER_USAGE": "power_w",
}
LABELS = {
    "Hostname": "node",
    "UUID": "'GPU-' || md5(node || gpu)::UUID",
    "gpu": "gpu",
    "device": "'nvidia' || gpu",
    "modelName": "'NVIDIA H100 80GB HBM3'",
    "instance": "node || ':9400'",
    "job": "'dcgm'",
    "namespace": "tenant",
    "pod": "workload",
    "container": "'main'",
}


def spill_to(folder: Path) -> None:
    """Sorting a large fleet needs the disk, and DuckDB would take the current folder."""
    duckdb.execute("SET temp_directory = ?", [str(folder / "duckdb")])


@dataclass(frozen=True)
class Fleet:
    """Every GPU runs jobs of its own, which start at different minutes."""

    gpus: int
    seconds: int
    step: int = 60
    start: int = START
    free_tenths: int = 0
    """In so many of ten periods, a GPU has no job."""
    job_hours: int = 6

    @property
    def rows(self) -> int:
        return self.gpus * (self.seconds // self.step)

    def samples(self, start: int, end: int, cards: range) -> str:
        """Half the jobs work, a fifth are bursty, a fifth stop early and a tenth never start."""
        length = self.job_hours * HOUR
        return f"""
            WITH moments AS (
                SELECT second, card, second - {START} + card * 7 % {length // 60} * 60 AS clock
                FROM range({start}, {end}, {self.step}) t(second),
                     range({cards.start}, {cards.stop}) c(card)
            ), jobs AS (
                SELECT *, clock // {length} * {self.gpus} + card AS job, hash(job) % 10 AS kind,
                       (hash(second, card) % 1000)::INT AS noise
                FROM moments
            ), loads AS (
                SELECT *, hash(job, 4) % 10 < {self.free_tenths} AS is_free, CASE
                    WHEN is_free THEN 0
                    WHEN kind < 5 THEN 70 + noise % 30
                    WHEN kind < 7 THEN if(noise < 150, 20 + noise % 60, noise % 4)
                    WHEN kind < 9 AND clock % {length} < hash(job, 1) % {length} THEN 60 + noise % 40
                    ELSE 0 END AS gpu_util
                FROM jobs
            )
            SELECT second, card, printf('node%04d', card // 8) AS node, card % 8 AS gpu,
                   'H100-SXM' AS model,
                   if(is_free, NULL, printf('team%02d', hash(job, 2) % 24)) AS tenant,
                   if(is_free, NULL, printf('job%06d', job)) AS workload, gpu_util,
                   round(gpu_util * (400 + noise % 100) / 1e5, 2) AS tensor_active,
                   4000 + hash(job, 3) % 70000 AS memory_used_mib,
                   round(70 + gpu_util * 5.5 + noise / 100, 1) AS power_w
            FROM loads"""

    def write_table(self, path: Path, order: str = "second, card") -> None:
        rows = self.samples(self.start, self.start + self.seconds, range(self.gpus))
        duckdb.execute(
            f"""COPY (
                SELECT strftime(make_timestamp(second * 1000000), '%Y-%m-%dT%H:%M:%SZ')
                           AS timestamp,
                       * EXCLUDE (second, card)
                FROM ({rows}) ORDER BY {order}
            ) TO ? (FORMAT csv)""",
            [str(path)],
        )

    def openmetrics(self, path: Path) -> Iterator[Path]:
        """Rewrites the file for each of Prometheus's 18-hour blocks."""
        block, end = 18 * HOUR, self.start + self.seconds
        labels = " || ',' || ".join(f"""'{key}="' || {sql} || '"'""" for key, sql in LABELS.items())
        for start in range(self.start // block * block, end, block):
            rows = self.samples(max(start, self.start), min(start + block, end), range(self.gpus))
            lines = " UNION ALL ".join(
                f"""(SELECT '{name}{{' || {labels} || '}} ' || {column} || ' ' || second
                     FROM ({rows}) ORDER BY card, second)"""
                for name, column in METRICS.items()
            )
            duckdb.execute(
                f"COPY ({lines} UNION ALL SELECT '# EOF') TO ? (FORMAT csv, HEADER 0, QUOTE '')",
                [str(path)],
            )
            yield path

    def json_lines(self, path: Path) -> Iterator[Path]:
        """Rewrites the file for each 2,000 GPUs, as VictoriaMetrics imports it."""
        labels = ", ".join(f"'{key}': ({sql})::TEXT" for key, sql in LABELS.items())
        for first in range(0, self.gpus, 2_000):
            cards = range(first, min(first + 2_000, self.gpus))
            rows = self.samples(self.start, self.start + self.seconds, cards)
            series = " UNION ALL ".join(
                f"""SELECT {{'__name__': '{name}', {labels}}} AS metric,
                           list({column}::DOUBLE ORDER BY second) AS values,
                           list(second * 1000 ORDER BY second) AS timestamps
                    FROM samples GROUP BY node, gpu, tenant, workload"""
                for name, column in METRICS.items()
            )
            duckdb.execute(
                f"COPY (WITH samples AS MATERIALIZED ({rows}) {series}) TO ? (FORMAT json)",
                [str(path)],
            )
            yield path
