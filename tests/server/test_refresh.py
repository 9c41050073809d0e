import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.flight as flight
import pytest
import refmap
from serving import PIPELINE, READ, eventually, path


def replace(project, name, content):
    os.replace(project.write("next", content), project.folder / name)


def value(server):
    return json.loads(server.http("/tables/t/1")[1]).get("v")


def test_a_changed_source_is_loaded_on_its_interval_and_a_broken_one_is_not(project, serve):
    project.write("t.csv", "k,v\n1,first\n")
    server = serve(project.write("p.toml", PIPELINE.replace('key = "k"', 'key = "k"\nrefresh = "50ms"')))
    eventually(lambda: value(server) == "first")
    for broken, cause in [("k,v\n1,a\n1,b\n", "not unique"), ("k,v\n", "now has none")]:
        replace(project, "t.csv", broken)
        eventually(lambda cause=cause: cause in project.run("status", "--server", server.url).stdout.decode())
        assert value(server) == "first"
        assert 'refmap_refresh_failing{pipeline="p"} 1' in server.http("/metrics")[1]
    replace(project, "t.csv", "k,v\n1,second\n")
    eventually(lambda: value(server) == "second")
    eventually(lambda: 'refmap_refresh_failing{pipeline="p"} 0' in server.http("/metrics")[1])


def test_sighup_and_other_processes_loads_are_taken_up(server):
    server.project.write("t.csv", "k,v\n1,signalled\n")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: value(server) == "signalled")
    server.project.write("t.csv", "k,v\n1,loaded\n")
    server.project.run("load", "p.toml")
    assert value(server) == "loaded"


def test_with_its_source_gone_a_restart_serves_what_it_had_and_a_first_start_is_not_ready(server, serve):
    server.stop()
    (server.project.folder / "t.csv").unlink()
    restarted = serve("p.toml")
    assert (restarted.http("/ready")[0], value(restarted)) == (200, "one")
    server.project.run("drop", "t")
    assert (restarted.http("/ready")[0], restarted.http("/health")[0]) == (503, 200)
    with pytest.raises(flight.FlightUnavailableError, match="not ready"):
        restarted.get("t")


def private_mib(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("RssAnon")).split()[1]) / 1024


def test_sixty_four_clients_see_no_error_or_mixture_during_a_hundred_refreshes(project, serve):
    keys = list(range(300))

    def write(generation):
        order = keys if generation % 2 else keys[::-1]
        for name in "ab":
            project.write(f"{name}.csv", f"k,{name}\n" + "".join(f"{k},{generation * 1000 + k}\n" for k in order))

    write(0)
    tables = "".join(f'tables.{name} = {{ source = "{name}.csv", key = "k" }}\n' for name in "ab")
    server = serve(project.write("p.toml", tables + 'stage = [{ lookup = "a" }, { lookup = "b" }]'))
    server.wait_until_ready()
    is_done = threading.Event()

    def client(number):
        remote, seen = refmap.connect(server.url, READ), set()
        ask = [
            lambda: remote.table("a").lookup(keys, ["a"]),
            lambda: remote.pipeline("p")({"k": keys}),
            lambda: remote.sql("SELECT k, a, b FROM a JOIN b USING (k) ORDER BY k"),
            lambda: server.exchange(path("pipeline", "p"), {"k": keys}),
        ][number % 4]
        while not is_done.wait(0.05):
            columns = ask().to_pydict()
            [offset] = {
                value - k for name in "ab" if name in columns for k, value in zip(keys, columns[name], strict=True)
            }
            seen.add(offset)
        return seen

    with ThreadPoolExecutor(64) as pool:
        clients, memory = [pool.submit(client, number) for number in range(64)], []
        try:
            for generation in range(1, 101):
                write(generation)
                assert sorted(server.action("refresh")["loaded"]) == ["a", "b"]
                memory.append(private_mib(server.process))
        finally:
            is_done.set()
        assert all(len(client.result()) > 1 for client in clients)
    assert max(memory[75:]) < 1.25 * max(memory[:50]) + 32, memory


def test_refreshes_asked_at_once_build_once_and_status_names_who_holds_the_old_version(server, store):
    old = store.table("t")
    server.project.write("t.csv", "k,v\n" + "".join(f"{k},new\n" for k in range(200_000)))
    with ThreadPoolExecutor(5) as pool:
        loaded = [name for done in pool.map(server.action, ["refresh"] * 5) for name in done["loaded"]]
    assert (loaded, value(server), old[1]["v"]) == (["t"], "new", "one")
    [held] = json.loads(server.project.run("status", "--json").stdout)["old_versions"]
    assert held["version"] == old.version
    assert {reader["pid"]: reader["private_bytes"] for reader in held["readers"]}[os.getpid()] > 0
