"""The memory of `gputhrift serve`, at rest and under the most expensive requests."""

import hashlib
import http.client
import json
import socket
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from bench import Bench, during
from fleet import DAY, HOUR, Fleet
from measure import run

DAYS = 93
"""The longest period that the server shows by default."""
VIEWERS = [f"viewer{number}" for number in range(8)]
CAP_MEBIBYTES = 8_192


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    def mebibytes(self, field: str) -> float:
        """It is 0 once the process has ended."""
        try:
            lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        except OSError:
            return 0
        return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:"))

    def end_at_the_cap(self) -> None:
        while self.process.poll() is None:
            if self.mebibytes("VmRSS") > CAP_MEBIBYTES:
                self.process.kill()
            time.sleep(0.05)

    def wait_for_refreshes(self, count: int) -> None:
        def done() -> int:
            return self.log.read_text().count('"refresh"')

        wanted = done() + count
        while done() < wanted:
            if self.process.poll() is not None:
                raise ConnectionError("the server has ended")
            time.sleep(0.1)

    def ask(self, viewer: str, path: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", path, headers={"Authorization": f"Bearer {viewer}"})
        return connection.getresponse()

    def status(self, viewer: str, path: str) -> int:
        with self.ask(viewer, path) as reply:
            while reply.read(1 << 20):
                pass
            return reply.status

    def in_parallel(self, most: int, requests: Sequence[tuple[str, str]]) -> Counter[int]:
        """The server closes a connection after five minutes, so the queue must stay short."""
        with ThreadPoolExecutor(most) as pool:
            return Counter(pool.map(lambda request: self.status(*request), requests))


@contextmanager
def serving(program: Path, store: Path, every_minutes: float) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings, log = store.with_suffix(".toml"), store.with_suffix(".log")
    tokens = "".join(
        f"[[server.token]]\nname = '{name}'\noperator = true\n"
        f"sha256 = '{hashlib.sha256(name.encode()).hexdigest()}'\n"
        for name in VIEWERS
    )
    settings.write_text(
        f"[server]\nlisten = '127.0.0.1:{port}'\nevery_minutes = {every_minutes}\n{tokens}"
    )
    command = [str(program), "serve", "--store", str(store), "--config", str(settings)]
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
        server = Server(process, port, log)
        threading.Thread(target=server.end_at_the_cap, daemon=True).start()
        try:
            yield server
        finally:
            process.kill()


def period(start: int, days: int) -> str:
    _, first, _, last = during(start, start + days * DAY)
    return urlencode({"from": first, "to": last})


def many_periods(server: Server) -> Counter[int]:
    starts = range(0, 36 * DAY, DAY)
    return server.in_parallel(8, [(VIEWERS[0], f"/?{period(start, 30)}") for start in starts])


def many_viewers(server: Server) -> Counter[int]:
    """Each viewer has filters and a longest period of its own, so that nothing is shared."""
    requests = [
        (viewer, path)
        for number, viewer in enumerate(VIEWERS)
        for path in [
            f"/?node=node*{number}",
            f"/usage?by=workload,day&tenant=team*&tenant={viewer}",
            f"/findings?view=table&tenant=team*&tenant={viewer}",
            "/api/v1/report?format=csv&table=findings",
            f"/api/v1/report?by=workload,day&{period(number * HOUR, DAYS)}",
        ]
    ]
    return server.in_parallel(20, requests)


def unread_downloads(server: Server) -> Counter[int]:
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        replies = pool.map(lambda viewer: server.ask(viewer, "/api/v1/findings"), VIEWERS * 4)
        return Counter(stack.enter_context(reply).status for reply in replies)


def measure(server: Server, pause: float) -> Counter[int]:
    """The peak is the highest since the start. Returns how often each status was answered."""

    def rest(refreshes: int) -> Counter[int]:
        server.wait_for_refreshes(refreshes)
        time.sleep(pause)
        return Counter()

    steps: list[tuple[str, Callable[[], Counter[int]]]] = [
        ("At rest, after three refreshes", partial(rest, 3)),
        ("One viewer asks for 36 periods", partial(many_periods, server)),
        ("32 downloads that nobody reads", partial(unread_downloads, server)),
        (f"8 viewers: filters, downloads, {DAYS} days", partial(many_viewers, server)),
        ("At rest again", partial(rest, 2)),
    ]
    statuses: Counter[int] = Counter()
    for name, step in steps:
        statuses += step()
        now, peak = server.mebibytes("VmRSS"), server.mebibytes("VmHWM")
        print(f"    {name:44} {now:6,.0f} MiB, peak {peak:6,.0f} MiB", flush=True)
    with server.ask(VIEWERS[0], "/api/v1/findings") as reply:
        text = reply.read()
    print(f"    {len(json.loads(text)['findings']):,} findings take {len(text) / 1e6:,.0f} MB")
    return statuses


def server(bench: Bench) -> None:
    """The memory follows the hours and the jobs, not the samples, so there are few samples."""
    fleet = Fleet(bench.gpus or 1_024, DAYS * DAY, step=HOUR // 2, job_hours=24)
    print(f"The server, with {DAYS} days of {fleet.gpus:,} GPUs whose jobs last a day")
    table, store = bench.folder / "served.csv", bench.folder / "served.db"
    fleet.write_table(table)
    every_minutes, pause = (0.5, 5.0) if fleet.gpus > 64 else (0.05, 0.0)
    for name, program in bench.programs:
        print(f"  {name}", flush=True)
        try:
            run(program, "sync", table, "--store", store)
            with serving(program, store, every_minutes) as running:
                statuses = measure(running, pause)
            if program == bench.program and set(statuses) != {200}:
                raise SystemExit(f"Some requests failed: {dict(statuses)}")
        except (ConnectionError, http.client.HTTPException):
            if program == bench.program:
                raise
            print(f"    It ended, or was ended at {CAP_MEBIBYTES:,} MiB")
        finally:
            for file in bench.folder.glob("served.db*"):
                file.unlink()
    table.unlink()
    print("  The aim is 300 MiB at rest, and the ceiling in docs/server.md")
