"""Budgets, quotas and large plans."""

import json
import os
import random
import shutil
import subprocess

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from conftest import BINARY


def test_a_sort_larger_than_the_budget_spills_into_the_store(project):
    numbers = np.random.default_rng(1).permutation(8_000_000)
    project.write("e.parquet", {"n": numbers, "twice": numbers * 2})
    project.env["TMPDIR"] = str(project.folder / "missing")
    job = project.write("p.sql", "SELECT * FROM events ORDER BY n")
    project.run("enrich", job, "e.parquet", "--out", "out", "--memory", "64MiB")
    assert np.array_equal(pq.read_table(project.folder / "out")["twice"], np.arange(8_000_000) * 2)
    assert not (project.folder / "missing").exists() and not list(project.store.glob("scratch/*/*"))


PAGED = """
tables.a = { source = "a.parquet", key = "k" }
tables.b = { source = "b.parquet", key = "next", duplicates = "all" }
stage = [
    { lookup = "a", on_miss = "reject" },
    { filter = "next % 7 > 0" },
    { lookup = "b", many = "rows" },
    { derive = "v + k AS total" },
]
"""


def test_tables_that_do_not_fit_in_memory_give_the_same_result(project):
    generator, rows = np.random.default_rng(2), 2_000_000
    project.write("a.parquet", {"k": np.arange(rows), "next": generator.integers(rows, size=rows)})
    project.write("b.parquet", {"next": generator.integers(rows, size=rows), "v": np.arange(rows)})
    for name in "123":
        project.write(f"e/{name}.parquet", {"k": generator.integers(rows + 1000, size=500_000)}, row_group_size=50_000)
    job = ["enrich", project.write("p.toml", PAGED), "e", "--out"]
    project.run(*job, "usual")

    # In its own mount namespace, the job is told that the machine has little memory left.
    project.write("meminfo", "MemTotal: 1000000 kB\nMemFree: 60000 kB\nMemAvailable: 60000 kB\n")
    small = ["unshare", "--mount", "sh", "-ec", 'mount --bind meminfo /proc/meminfo; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*small, "true"], cwd=project.folder).returncode:
        pytest.skip("this needs the right to make a mount namespace")
    for path in project.store.glob("versions/*/*"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if any(table["resident_bytes"] > 1 << 22 for table in json.loads(project.run("status", "--json").stdout)["tables"]):
        pytest.skip("this needs a store on disk")
    done = subprocess.run([*small, BINARY, *job, "paged"], cwd=project.folder, env=project.env, capture_output=True)
    assert done.returncode == 0 and b"more than fits" in done.stderr, done.stderr

    def result(out):
        stages = json.loads((out / "_report.json").read_text())["stages"]
        return pq.read_table(out), (out / "_rejects/3.ndjson").read_text(), [stage | {"seconds": 0} for stage in stages]

    assert result(project.folder / "paged") == result(project.folder / "usual")


def test_two_hundred_stages_over_five_thousand_files(project):
    project.load("t", {"k": range(1000), "next": [(k + 1) % 1000 for k in range(1000)]}, "--key", "k")
    project.write(
        "p.toml", "".join(f"[[stage]]\nlookup='t'\non='k{n}'\ntake=['next AS k{n + 1}']\n" for n in range(200))
    )
    for number in range(5000):
        project.write(f"events/{number}.csv", "k0\n" + f"{number % 1000}\n" * 10)
    project.run("enrich", "p.toml", "events", "--out", "out", "--format", "csv")
    assert len(list(project.folder.glob("out/*.csv"))) == 5000
    assert (project.folder / "out/4900.csv").read_text().splitlines()[-1].endswith(",99,100")


def test_a_lookup_in_a_damaged_file_never_crashes_and_verify_finds_the_damage(project):
    rows = {
        "k": [f"key{n % 150}" for n in range(300)],
        "n": range(300),
        "end": range(300),
        "net": [f"10.{n // 256}.{n % 256}.0/24" for n in range(300)],
        "list": [[n] for n in range(300)],
    }
    project.write("t.parquet", rows)
    project.write("e.parquet", {"k": rows["k"], "n": rows["n"], "net": [net[:-3] for net in rows["net"]]})
    indexes = {
        "many": "key = 'k'\nduplicates = 'all'",
        "when": "key = 'k'\nasof = 'n'",
        "span": "range = ['n', 'end']",
        "address": "cidr = 'net'",
    }
    tables = "[tables.t]\nsource = 't.parquet'\nkey = 'n'\n"
    project.run(
        "load", project.write("t.toml", tables + "".join(f"[tables.t.indexes.{n}]\n{i}\n" for n, i in indexes.items()))
    )
    stages = ["'t'", "'t.many'\nmany = 'list'", "'t.when'", "'t.span'\non = 'n'", "'t.address'"]
    text = "".join(
        f"[[stage]]\nlookup = {s}\ntake = ['k', 'list']\ntake_prefix = 's{n}'\n" for n, s in enumerate(stages)
    )
    job, generator = ["enrich", project.write("p.toml", text), "e.parquet"], random.Random(7)
    project.run(*job)
    for path in sorted(project.store.glob("versions/*/*.*")):
        whole = path.read_bytes()
        os.chmod(path, 0o600)
        for flips in [0, 1, 1, 10, 10, 100, 100, 1000]:
            damaged = bytearray(whole if flips else whole[: generator.randrange(len(whole))])
            for place in generator.sample(range(len(whole)), min(flips, len(whole))):
                damaged[place] ^= generator.randrange(1, 256)
            path.write_bytes(damaged)
            assert project.run(*job, status=None).returncode in (0, 1)
            assert path.name in project.fails("verify")
        path.write_bytes(whole)
    project.run("verify")


def peak_private_bytes(project, *arguments):
    with project.start(*arguments, stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            memory = psutil.Process(process.pid).memory_info()
            peak = max(peak, memory.rss - memory.shared)
    assert process.returncode == 0 and peak > 0
    return peak


def test_a_fan_out_inside_a_query_is_not_held_whole(project):
    project.load("t", {"k": [1] * 10_000, "v": range(10_000)}, "--key", "k", "--duplicates", "all")
    project.load("e", {"n": [1] * 8000})
    query = "SELECT sum(v) FROM e JOIN t ON n = k"
    assert peak_private_bytes(project, "sql", query) < 128 << 20
    assert project.rows("sql", query) == [(8000 * sum(range(10_000)),)]


def test_building_an_ordered_index_takes_no_heap_for_each_row(project):
    starts = np.random.default_rng(1).permutation(4_000_000) * 10
    project.write("t.parquet", {"low": starts, "high": starts + 5})
    assert (
        peak_private_bytes(project, "load", "t", "t.parquet", "--range", "low,high", "--memory", "128MiB") < 128 << 20
    )
    assert project.rows("get", "t", "39999993") == [(39_999_990, 39_999_995)]
