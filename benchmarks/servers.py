"""Real servers on loopback that hold a generated fleet. `scripts/services.sh` runs them."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleet import Fleet

SERVICES = Path(__file__).resolve().parent.parent / "scripts" / "services.sh"


def services(*arguments: object) -> None:
    subprocess.run([SERVICES, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def ask(url: str, body: bytes | None = None) -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, body) as reply:
        return str(reply.read().decode())


@contextmanager
def started(program: str, folder: Path, *arguments: object) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    folder.mkdir(exist_ok=True)
    try:
        services("start", program, folder, port, *arguments)
        yield port
    finally:
        services("stop", folder)


@contextmanager
def prometheus(fleet: Fleet, folder: Path) -> Iterator[str]:
    if not folder.exists():
        folder.mkdir()
        for file in fleet.openmetrics(folder / "block.om"):
            promtool = ["run", "promtool", "tsdb", "create-blocks-from", "openmetrics"]
            services(*promtool, "--max-block-duration=18h", file, folder / "data")
    with started("prometheus", folder, "", "--storage.tsdb.max-block-duration=18h") as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def victoria_metrics(fleet: Fleet, folder: Path) -> Iterator[str]:
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    (folder / "victoria-metrics.log").unlink(missing_ok=True)
    (folder / "one.om").write_text("up 1 1775001600\n")
    flags = ["-memory.allowedPercent=15", "-search.maxUniqueTimeseries=3000000"]
    with started("victoria-metrics", folder, folder / "one.om", *flags) as port:
        url = f"http://127.0.0.1:{port}"
        if is_new:
            for file in fleet.json_lines(folder / "series.json"):
                ask(f"{url}/api/v1/import", file.read_bytes())
            time.sleep(10)
            ask(f"{url}/internal/force_flush")
            # It writes its index to disk some seconds later, and is ended without warning.
            time.sleep(20)
        yield url
