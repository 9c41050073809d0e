"""Jobs that are killed, run again, split into shards, or left watching."""

import json
import random
import shutil
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest
from conftest import BINARY
from serving import eventually

PIPELINE = "[params]\nx = 1\n[tables.t]\nsource = 't.csv'\nkey = 'k'\n[[stage]]\nlookup = 't'\non_miss = 'reject'"
JOB = ["enrich", "p.toml", "events", "--out", "out"]
CHANGES = ["write", "fsync", "/^rename", "/^mkdir", "/^unlink", "/^symlink"]


@pytest.fixture(autouse=True)
def pipeline(project):
    project.write("p.toml", PIPELINE)
    set_table(project, "old")


def set_table(project, value):
    project.write("t.csv", f"k,v\n0,{value}\n1,{value}\n")


def add_events(project, numbers, rows=3):
    for number in numbers:
        project.write(f"events/{number}.parquet", {"n": [number] * rows, "k": [row % 3 for row in range(rows)]})


def results(project):
    return {path.stem: pq.read_table(path).to_pydict() for path in (project.folder / "out").glob("*.parquet")}


def values(project):
    return {name: columns["v"][0] for name, columns in results(project).items()}


def everything(project):
    """All that a finished job leaves, but for times and ids."""
    out = project.folder / "out"
    report = json.loads((out / "_report.json").read_text())
    totals = [report[name] for name in ["inputs", "rows_in", "rows_out", "rows_rejected"]]
    rejects = {path.name: path.read_text() for path in out.glob("_rejects/*")}
    return sorted(path.name for path in out.iterdir()), results(project), rejects, totals


def test_a_job_killed_at_any_moment_resumes_to_the_undisturbed_result(project):
    add_events(project, range(12), rows=4000)
    project.run("load", "p.toml")
    start = time.monotonic()
    project.run(*JOB)
    seconds, expected, generator, cut_short = time.monotonic() - start, everything(project), random.Random(1), 0
    for _ in range(50):
        shutil.rmtree(project.folder / "out")
        with project.start(*JOB, stderr=subprocess.DEVNULL) as job:
            time.sleep(generator.uniform(0, seconds))
            job.kill()
        cut_short += not (project.folder / "out/_SUCCESS").exists()
        project.run(*JOB)
        assert everything(project) == expected
    assert cut_short > 0


def disturbed(project, call, number, fault, program):
    """Runs the command with a fault at that call of each thread, and says whether it was reached."""
    strace = shutil.which("strace") or pytest.skip("this needs `strace` on PATH")
    trace = project.folder / "trace"
    command = [strace, "-f", "-o", trace, "-e", f"trace={call}", "-e", f"inject={call}:{fault}:when={number}"]
    done = subprocess.run([*command, *program], cwd=project.folder, env=project.env, capture_output=True)
    assert b"internal error" not in done.stderr
    return "INJECTED" in trace.read_text() or "SIGKILL" in trace.read_text()


def faults(project, *arguments, program=(BINARY, "--quiet"), calls=CHANGES):
    """Yields after a full disk, and after a kill, at every step that changes a file."""
    start = project.folder.with_name(project.folder.name + "-start")
    kept = [name for name in ["store", "out"] if (project.folder / name).exists()]
    for name in kept:
        shutil.copytree(project.folder / name, start / name, symlinks=True)
    for call in calls:
        for fault in ["error=ENOSPC", "signal=KILL"]:
            for number in range(1, 1000):
                for name in ["store", "out"]:
                    shutil.rmtree(project.folder / name, ignore_errors=True)
                for name in kept:
                    shutil.copytree(start / name, project.folder / name, symlinks=True)
                if not disturbed(project, call, number, fault, [*program, *arguments]):
                    break
                yield


def test_a_fault_at_any_write_of_a_job_loses_and_doubles_nothing(project):
    add_events(project, range(2))
    project.run(*JOB)
    expected = everything(project)
    shutil.rmtree(project.folder / "out")
    assert (
        sum(project.run(*JOB) and everything(project) == expected or pytest.fail() for _ in faults(project, *JOB)) > 20
    )


def test_a_fault_at_any_write_of_a_load_leaves_the_old_snapshot_or_the_new(project):
    project.write("p.toml", "[tables.t]\nsource = 't.csv'\nkey = 'k'\n[tables.u]\nsource = 't.csv'\nasof = 'k'")
    project.run("load", "p.toml")
    set_table(project, "new")
    seen = set()
    for _ in faults(project, "load", "p.toml"):
        seen |= set(project.rows("sql", "SELECT t.v, u.v AS w FROM t, u"))
        project.run("verify")
        project.run("gc", "--all")
        assert len(list(project.store.glob("versions/*"))) == 2
        assert {path.resolve().parent.name for path in project.store.glob("current/*")} == set(
            project.versions().values()
        )
    assert seen == {("old", "old"), ("new", "new")}


def test_a_fault_while_collecting_harms_no_current_table(project):
    for value in ["older", "old", "new"]:
        set_table(project, value)
        project.run("load", "p.toml")
    for _ in faults(project, "gc", "--all"):
        assert project.rows("get", "t", "1") == [(1, "new")]
        project.run("gc", "--all")
        project.run("verify")
        assert len(list(project.store.glob("versions/*"))) == 1


def test_a_fault_while_sealing_leaves_an_array_whole(project, store):
    store.create_array("a", 3, "i4")[:] = 7
    seal, reached = [sys.executable, "-c", "import refmap; refmap.open().array('a').seal()"], 0
    for _ in faults(project, program=seal, calls=["/^f.*sync", "/^fchmod"]):
        store.array("a").seal()
        reached += store.array("a")[:].tolist() == [7, 7, 7] or pytest.fail()
    assert reached >= 4


def test_an_unfinished_job_keeps_its_tables_and_loads_nothing(project):
    add_events(project, range(2))
    project.run(*JOB, "--shard", "1/2")
    set_table(project, "new")
    project.run("load", "p.toml")
    assert "unfinished job" in project.run("gc", "--all").log
    project.write("t.csv", "broken")
    project.run(*JOB)
    assert values(project) == {"0": "old", "1": "old"}
    assert "Removed 1 old version" in project.run("gc", "--all").log


def test_a_rerun_enriches_only_new_and_changed_inputs_against_the_current_tables(project):
    add_events(project, range(3))
    project.run(*JOB)
    set_table(project, "new")
    assert "the tables have changed" in project.run(*JOB).log
    add_events(project, [2, 3])
    (project.folder / "events/0.parquet").unlink()
    project.run(*JOB)
    assert values(project) == {"0": "old", "1": "old", "2": "new", "3": "new"}
    report = json.loads((project.folder / "out/_report.json").read_text())
    assert report["rows_in"] == 12 and len({file["snapshot"] for file in report["files"]}) == 2

    project.write("more/1.parquet", {"n": [9], "k": [1]})
    assert "--append" in project.fails("enrich", "p.toml", "more", "--out", "out")
    project.run("enrich", "p.toml", "more", "--out", "out", "--append")
    assert len(results(project)) == 5
    assert "another pipeline, parameter or format" in project.fails(*JOB, "--set", "x=2")
    project.run(*JOB, "--overwrite")
    assert values(project) == {"1": "new", "2": "new", "3": "new"}


def test_later_inputs_keep_the_schema_or_are_refused_with_the_line_to_add(project):
    project.write("events/a.csv", "k,x,y\n1,0.5,1\n")
    project.run(*JOB)
    project.write("events/b.csv", "y,k,x\n,1,2\n")
    project.run(*JOB)
    assert pq.read_schema(project.folder / "out/a.parquet") == pq.read_schema(project.folder / "out/b.parquet")
    project.write("events/c.csv", "k,x,y\n1,1,1.5\n")
    assert 'types = { "y" = "float" }' in project.fails(*JOB)


def test_a_type_that_widens_late_is_the_type_of_every_file(project):
    project.write("events/a.csv", "k,x\n1,1\n")
    project.write("events/b.csv", "k,x\n" + "1,1\n" * 200_000 + "1,007\n")
    project.run(*JOB)
    assert {name: columns["x"][-1] for name, columns in results(project).items()} == {"a": "1", "b": "007"}


@pytest.mark.parametrize(
    "content", [b"PAR1 cut short", b"k,n\n" + b"1,1\n" * 200_000 + b"1\n", b"other,columns\na,b\n"]
)
def test_a_corrupt_input_stops_no_other(project, content):
    add_events(project, [0, 2])
    project.write("events/1.dat", content)
    assert "1.dat" in project.fails(*JOB)
    assert set(results(project)) == {"0", "2"} and not (project.folder / "out/_SUCCESS").exists()
    project.write("events/1.dat", "k,n\n1,1\n")
    assert "from 1 file" in project.run(*JOB).log
    assert set(results(project)) == {"0", "1.dat", "2"} and (project.folder / "out/_SUCCESS").exists()


def test_shards_agree_on_one_snapshot_and_success_waits_for_all(project):
    add_events(project, range(7))
    project.run(*JOB)
    expected = everything(project)
    for _ in range(5):
        shutil.rmtree(project.folder / "out")
        jobs = [project.start(*JOB, "--quiet", "--shard", f"{number}/4") for number in [1, 2, 3]]
        assert [job.wait() for job in jobs] == [0, 0, 0]
        assert not (project.folder / "out/_SUCCESS").exists()
        assert "has 4 shards" in project.fails(*JOB, "--shard", "1/2")
        project.env["REFMAP_STORE"] = str(project.folder / "another")
        project.run(*JOB, "--shard", "0/4")
        assert everything(project) == expected
        project.env["REFMAP_STORE"] = str(project.store)


def test_watch_takes_each_whole_file_once_and_new_tables_between_files(project):
    add_events(project, [0])
    project.write("events/1.parquet.tmp", "half a file")
    with project.start(*JOB, "--watch", "--quiet") as watcher:
        try:
            eventually(lambda: (project.folder / "out/_SUCCESS").exists())
            set_table(project, "new")
            add_events(project, [1])
            eventually(lambda: len(results(project)) == 2)
        finally:
            watcher.kill()
    assert values(project) == {"0": "old", "1": "new"}
