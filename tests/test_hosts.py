"""Hosts with a full disk, broken locks, odd paths or low limits, and sources that are still being written."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from conftest import BINARY
from serving import eventually


def traced(project, *options):
    strace = shutil.which("strace") or pytest.skip("this needs `strace` on PATH")
    return [strace, "-f", "-o", project.folder / "trace", *options, BINARY]


def run(project, *command):
    return subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True, timeout=120)


def test_a_store_whose_locks_fail_is_not_written_to(project):
    project.load("t", "k\n1\n")
    before = project.versions()
    done = run(project, *traced(project, "-e", "inject=flock:error=ENOLCK"), "load", "u", "t.csv")
    assert done.returncode == 1 and "a file system whose locks work" in done.stderr
    assert project.versions() == before and len(list(project.store.glob("versions/*"))) == 1


@pytest.fixture
def small_disk(project):
    """Runs a script that calls the binary as `$0`, with the store on a tmpfs of 1 MiB that only it sees."""
    project.store.mkdir()
    mount = "mount -t tmpfs -o size=1m none store"
    if not shutil.which("unshare") or run(project, "unshare", "--mount", "sh", "-c", mount).returncode:
        pytest.skip("this needs the right to make a mount namespace")
    return lambda script: run(project, "unshare", "--mount", "sh", "-c", f"{mount} && {{ {script}; }}", BINARY)


def test_a_load_that_fills_the_disk_fails_and_leaves_nothing(project, small_disk):
    project.write("t.parquet", {"k": range(0, 5_000_000, 10)})
    done = small_disk('"$0" load t t.parquet --key k; echo $?; find store -type f -size +0')
    assert done.stdout == "1\n" and str(project.store) in done.stderr
    free, needed = map(int, re.findall(r"(\d+) bytes were free, .* take (\d+)", done.stderr)[0])
    assert 0 < free <= 1 << 20 < needed


def test_status_points_out_a_store_in_memory(project, small_disk):
    project.write("t.csv", "k\n1\n")
    assert "tmpfs" in small_disk('"$0" load t t.csv --quiet && "$0" status 2>&1').stdout


def test_a_long_store_path_works_with_no_home_or_temporary_folder(project, serve):
    missing = project.folder / "missing"
    project.env |= {"REFMAP_STORE": str(project.folder / ("s" * 200)), "HOME": str(missing), "TMPDIR": str(missing)}
    project.run("load", "t", "-", "--key", "k", stdin=b"k,v\n1,one\n")
    assert project.rows("get", "t", 1, "--server", serve().url) == [(1, "one")]
    assert not missing.exists()


def test_a_table_may_have_more_sources_than_a_process_may_open_files(project):
    for number in range(300):
        project.write(f"in/{number}", {"k": [number]} if number % 2 else f"k\n{number}\n")
    done = run(project, "sh", "-c", 'ulimit -n 64; exec "$0" load t in --key k --threads 2', BINARY)
    assert done.returncode == 0, done.stderr
    assert project.rows("sql", "SELECT count(*) FROM t") == [(300,)]


@pytest.mark.parametrize("change", ["append", "truncate"])
def test_a_file_that_changes_while_it_is_loaded_publishes_nothing(project, change):
    source, trace = project.write("t.csv", "k,v\n" + "1,a\n" * 1000), project.write("trace", "")
    calls = "read,pread64"
    stopping = traced(project, "-P", source, "-e", f"trace={calls}", "-e", f"inject={calls}:signal=STOP:when=1")
    options = {"cwd": project.folder, "env": project.env, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([*stopping, "load", "t", source], text=True, **options) as load:
        try:
            eventually(lambda: "stopped by SIGSTOP" in trace.read_text())
            with source.open("a") as file:
                file.write("2,b\n") if change == "append" else file.truncate(8)
            # Each thread stops at its own first read.
            eventually(lambda: os.killpg(load.pid, signal.SIGCONT) or load.poll() is not None)
        finally:
            if load.poll() is None:
                os.killpg(load.pid, signal.SIGKILL)
        assert "changed while it was being read" in load.stderr.read()
    assert project.versions() == {}
