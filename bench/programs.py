"""The programs that benchmarks run: refmap's own, and servers on loopback that end with their block."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BINARIES = Path(__file__).resolve().parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
DATA = Path(__file__).resolve().parent / "data"


def refmap_command(store: Path, *arguments: str | Path) -> list[str | Path]:
    return [BINARIES / "refmap", "--quiet", "--store", store, *arguments]


def run_refmap(store: Path, *arguments: str | Path) -> bytes:
    done = subprocess.run(refmap_command(store, *arguments), capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def time_in_rust(store: Path, pipeline: Path, events: Path, runs: int) -> dict[str, float]:
    return json.loads(subprocess.check_output([BINARIES / "refmap-bench", store, pipeline, events, str(runs)]))


@contextmanager
def refmap_server(store: Path, *pipelines: Path) -> Iterator[dict[str, str]]:
    """Gives the `flight` and `http` URLs."""
    options = ["--no-auth", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [BINARIES / "refmap", "serve", "--store", store, *options, *pipelines]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stderr.readline())
        finally:
            server.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def listening(command: list[str | Path], port: int) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_open(port):
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    port = free_port()
    with listening(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder], port):
        yield port


@contextmanager
def webdis_server(folder: Path, redis_port: int) -> Iterator[int]:
    """Redis over HTTP."""
    port, settings = free_port(), folder / "webdis.json"
    addresses = {"redis_host": "127.0.0.1", "redis_port": redis_port, "http_host": "127.0.0.1", "http_port": port}
    settings.write_text(json.dumps(addresses | {"daemonize": False, "verbosity": 0, "logfile": os.devnull}))
    with listening(["webdis", settings], port):
        yield port
