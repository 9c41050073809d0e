import functools
import gzip
import http.server
import io
import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from storage import SECRET, Link


def parquet(columns, **options):
    pq.write_table(pa.table(columns), sink := io.BytesIO(), **options)
    return sink.getvalue()


def test_objects_are_found_by_name_prefix_and_glob_in_any_format(project, s3, bucket):
    s3.write(f"{bucket}/t/day=1/a b.csv.gz", gzip.compress(b"k,v\n1,one\n"))
    s3.write(f"{bucket}/t/day=2/b.parquet", parquet({"k": [2], "v": ["two"]}))
    s3.write(f"{bucket}/t/_temporary/c.csv", b"k,v\n3,three\n")
    s3.write(f"{bucket}/t2/d.csv", b"k,v\n4,four\n")
    both = [(1, "one", 1), (2, "two", 2)]
    for source, rows in [("t", both), ("t/", both), ("t/*/*.parquet", both[1:]), ("t/day=1/a b.csv.gz", both[:1])]:
        project.run("load", "t", f"s3://{bucket}/{source}", "--key", "k", "--replace", "--force")
        assert project.rows("sql", "SELECT k, v, day FROM t") == rows


def test_an_unchanged_object_is_not_loaded_again(project, s3, bucket):
    versions = []
    for value in [b"old", b"old", b"new"]:
        s3.write(f"{bucket}/t.csv", b"k,v\n1," + value)
        project.run("load", "t", f"s3://{bucket}/t.csv", "--key", "k")
        versions.append(project.versions())
    assert versions[0] == versions[1] != versions[2]
    assert project.rows("get", "t", "1") == [(1, "new")]


def test_only_the_columns_that_a_job_reads_are_fetched(project, s3, bucket):
    size = s3.write(f"{bucket}/e.parquet", parquet({"n": [1] * 10**6, "wide": np.random.default_rng(1).random(10**6)}))
    with Link(s3.port) as link:
        project.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{link.port}"
        job = project.write("p.sql", "SELECT sum(n) FROM events")
        assert project.rows("enrich", job, f"s3://{bucket}/e.parquet") == [(10**6,)]
        assert 0 < link.received < size / 4


def test_an_object_that_changes_while_it_is_read_is_never_mixed(project, s3, bucket):
    def write(seed):
        columns = {"version": [seed] * 10**6, "x": np.random.default_rng(seed).random(10**6)}
        s3.write(f"{bucket}/t.parquet", parquet(columns, row_group_size=50_000))

    write(1)
    with Link(s3.port, 2 << 20, lambda link: (link.mend(), write(2))) as link:
        project.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{link.port}"
        assert "changed while it was being read" in project.fails("load", "t", f"s3://{bucket}/t.parquet")
    assert project.versions() == {}


def test_a_job_writes_resumes_and_shards_in_a_bucket(project, s3, bucket):
    project.load("t", "k,v\n1,one\n", "--key", "k")
    for number in range(3):
        s3.write(f"{bucket}/events/{number}.csv", f"n,k\n{number},1\n{number},2\n".encode())
    project.write("p.toml", "[[stage]]\nlookup = 't'\non_miss = 'reject'")
    job = ["enrich", "p.toml", f"s3://{bucket}/events", "--out", f"s3://{bucket}/out"]
    project.run(*job, "--shard", "1/3")
    assert "_SUCCESS" not in s3.names(f"{bucket}/out")
    assert "from 2 files" in project.run(*job).log
    assert {"_SUCCESS", "_rejects/2.ndjson"} <= set(s3.names(f"{bucket}/out"))
    assert pq.read_table(f"{bucket}/out", filesystem=s3.files).to_pylist() == [
        {"n": number, "k": 1, "v": "one"} for number in range(3)
    ]
    assert json.loads(s3.read(f"{bucket}/out/_report.json"))["rows_rejected"] == 3


def test_failures_name_their_cause_and_no_secret(project, s3, bucket):
    s3.write(f"{bucket}/t.csv", b"k\n1\n")
    assert f"s3://{bucket}/none.csv" in project.fails("load", "t", f"s3://{bucket}/none.csv")
    project.env["AWS_SECRET_ACCESS_KEY"] = f"not-{SECRET}"
    log = project.fails("load", "t", f"s3://{bucket}/t.csv")
    assert "credentials" in log and SECRET not in log


@pytest.fixture
def website(project):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_server_without_ranges_is_read_and_its_secrets_are_not_kept(project, website):
    project.write("t.parquet", {"k": [1], "v": ["one"]})
    load = ["load", "t", f"http://me:hunter2@{website}/t.parquet?signature=hunter2", "--key", "k"]
    shown, first = project.run(*load).log, project.versions()
    shown += project.run(*load).log + project.fails("load", "u", load[2].replace("t.parquet", "none.csv"))
    assert project.rows("get", "t", "1") == [(1, "one")] and project.versions() == first
    assert "hunter2" not in shown + "".join(path.read_text() for path in project.store.rglob("*.json"))
