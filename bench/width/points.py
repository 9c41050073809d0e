"""One key at a time through each interface, beside the stores that people keep for that."""

import http.client
import itertools
import json
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

import duckdb
import redis
import refmap

from ..programs import redis_server, refmap_server, run_refmap, webdis_server
from ..timing import in_turns
from .ways import Bench, Cell

QUERY = "SELECT name, branch, balance FROM r WHERE key = "


def get(client: http.client.HTTPConnection, path: str) -> Any:
    client.request("GET", path)
    return json.loads(client.getresponse().read())


def one_key(bench: Bench) -> Iterator[Cell]:
    """The table is `r`, with an integer `key`. Each call is for another key, and gives that row's name."""
    source, folder, store = bench.workload.tables["r"], bench.folder, bench.store
    rows = list(zip(*source.to_pydict().values(), strict=True))

    def cell(interface: str, calls: dict[str, Callable[[int], Any]]) -> Cell:
        for engine, call in calls.items():
            assert rows[7][1] in str(call(rows[7][0])), f"{engine} gives another row"
        keys = itertools.cycle(bench.workload.events["k"][:100_000].to_pylist())
        works = {name: lambda call=call: call(next(keys)) for name, call in calls.items()}
        # The time to wake another core drifts from one second to the next.
        return Cell(interface, 1, in_turns(works, turns=21))

    lite = sqlite3.connect(folder / "r.sqlite")
    lite.executescript("PRAGMA mmap_size = 1000000000; CREATE TABLE r (key INTEGER PRIMARY KEY, name, branch, balance)")
    with lite:
        lite.executemany("INSERT INTO r VALUES (?, ?, ?, ?)", sorted(rows))
    with duckdb.connect(folder / "r.duckdb") as duck:
        duck.register("given", source).execute("CREATE TABLE r AS FROM given; ALTER TABLE r ADD PRIMARY KEY (key)")
    duck, table = duckdb.connect(folder / "r.duckdb", read_only=True), store.table("r")
    duck_command = [str(files("duckdb_cli") / "duckdb"), "-readonly", folder / "r.duckdb", "-csv", "-c"]

    yield cell(
        "Command, `get`",
        {
            "refmap": lambda key: run_refmap(store.path, "get", "r", str(key)),
            "DuckDB": lambda key: subprocess.check_output([*duck_command, f"{QUERY}{key}"]),
        },
    )
    yield cell(
        "Python, `table[key]`",
        {"refmap": lambda key: table[key], "SQLite": lambda key: lite.execute(f"{QUERY}?", [key]).fetchone()},
    )
    yield cell(
        "SQL, from Python",
        {
            "refmap": lambda key: store.sql(f"{QUERY}$key", {"key": key}),
            "DuckDB": lambda key: duck.execute(f"{QUERY}?", [key]).fetchone(),
        },
    )
    with redis_server(folder) as port, webdis_server(folder, port) as web_port, refmap_server(store.path) as urls:
        cache, remote = redis.Redis("127.0.0.1", port), refmap.connect(urls["flight"]).table("r")
        for start in range(0, len(rows), 100_000):
            cache.mset({key: json.dumps(values) for key, *values in rows[start : start + 100_000]})
        yield cell(
            "Flight, `table[key]`", {"refmap": lambda key: remote[key], "Redis": lambda key: json.loads(cache.get(key))}
        )
        ours, web = (http.client.HTTPConnection(host) for host in [urls["http"].split("/")[2], f"127.0.0.1:{web_port}"])
        yield cell(
            "HTTP", {"refmap": lambda key: get(ours, f"/tables/r/{key}"), "Webdis": lambda key: get(web, f"/GET/{key}")}
        )
