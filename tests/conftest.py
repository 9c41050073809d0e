import csv
import io
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import refmap
from serving import PIPELINE, Server
from storage import S3

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release" / "refmap"


class Project:
    """A folder with its own store, in which the real binary runs."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "store"
        self.env = {**os.environ, "REFMAP_STORE": str(self.store)}

    def write(self, name, content, **parquet_options):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | pa.Table):
            pq.write_table(pa.table(content), path, **parquet_options)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(self, *arguments, **options):
        return subprocess.Popen([BINARY, *map(str, arguments)], cwd=self.folder, env=self.env, **options)

    def run(self, *arguments, status=0, stdin=b""):
        command = [BINARY, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=self.env, input=stdin, capture_output=True, timeout=120)
        done.log = done.stderr.decode()
        assert "internal error" not in done.log, done.log
        assert status is None or done.returncode == status, done.log
        return done

    def fails(self, *arguments, status=1):
        return self.run(*arguments, status=status).log

    def table(self, *arguments, **options):
        return pa.ipc.open_stream(self.run(*arguments, "--format", "arrow", **options).stdout).read_all()

    def rows(self, *arguments, **options):
        columns = self.table(*arguments, **options).columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def csv(self, *arguments, **options):
        return list(csv.reader(io.StringIO(self.run(*arguments, **options).stdout.decode(), newline="")))

    def load(self, name, content, *arguments, suffix=None):
        suffix = suffix or ("csv" if isinstance(content, str | bytes) else "parquet")
        return self.run("load", name, self.write(f"{name}.{suffix}", content), *arguments)

    def read(self, content, *arguments, name="data.csv"):
        """The file as refmap reads it, through a pipeline with no stages."""
        return self.table("enrich", self.write("copy.toml", ""), self.write(name, content), *arguments)

    def versions(self):
        return {table["name"]: table["version"] for table in json.loads(self.run("status", "--json").stdout)["tables"]}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def store(project):
    return refmap.open(project.store)


@pytest.fixture
def serve(project):
    """Starts servers, and ends them after the test."""
    started = []

    def start(*arguments, on=project, **env):
        started.append(Server(on, *arguments, **env))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def server(project, serve):
    """Serves the pipeline `p`, which looks `k` up in `t`."""
    project.write("t.csv", "k,v\n1,one\n2,two\n")
    server = serve(project.write("p.toml", PIPELINE))
    server.wait_until_ready()
    return server


@pytest.fixture
def host(project):
    """Makes more projects, each with its own store."""

    def make(name):
        (project.folder / name).mkdir()
        other = Project(project.folder / name)
        other.env = project.env | {"REFMAP_STORE": str(other.store)}
        return other

    return make


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.process.kill()
        server.process.wait()


@pytest.fixture
def bucket(project, s3):
    """An empty prefix, without its scheme, which the project has the keys to."""
    project.env |= s3.env
    return f"bucket/{uuid.uuid4().hex}"


def enrich40_script(name, *arguments):
    command = [sys.executable, "-m", f"bench.enrich40.{name}", *map(str, arguments)]
    return subprocess.check_output(command, text=True, cwd=ROOT)


@pytest.fixture(scope="session")
def enrich40(tmp_path_factory):
    """The benchmark at a small scale, with DuckDB's result in `out-duckdb`."""
    project = Project(tmp_path_factory.mktemp("enrich40"))
    shape = ["--scale", 0.01, "--files", 6, "--rows-per-file", 10_000, "--seed", 5]
    enrich40_script("generate", project.folder, *shape)
    enrich40_script("peers", "duckdb", project.folder, "--measure", "files", "--runs", 1)
    project.write("p.sql", enrich40_script("workload"))
    project.run("load", project.write("p.toml", enrich40_script("workload", "--toml")))
    project.is_right = lambda out: enrich40_script("compare", out, project.folder / "out-duckdb") == "same rows\n"
    return project
