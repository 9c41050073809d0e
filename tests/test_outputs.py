import datetime as dt
import json
import os
import pty
import random
import subprocess

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def copy(project):
    """Runs a pipeline with no stages into `out`."""
    project.write("p.toml", "")
    return lambda *arguments, status=0: project.run("enrich", "p.toml", *arguments, "--out", "out", status=status).log


@pytest.mark.parametrize("kind", ["csv", "jsonl", "arrow", "parquet"])
def test_each_format_holds_every_row_in_order(project, copy, kind):
    table = pa.table({"n": range(300_000), "text": ['a,"b"\n', "é"] * 150_000})
    copy(project.write("e.parquet", table), "--format", kind, "--threads", 4)
    read = {
        "csv": lambda path: pa.csv.read_csv(path, parse_options=pa.csv.ParseOptions(newlines_in_values=True)),
        "jsonl": pa.json.read_json,
        "arrow": lambda path: pa.ipc.open_file(path).read_all(),
        "parquet": pq.read_table,
    }
    assert read[kind](project.folder / f"out/e.{kind}") == table


def test_seconds_stay_timestamps_in_parquet_and_nested_values_are_json_in_csv(project, copy):
    moment = dt.datetime(2027, 1, 2, 3, 4, 5)
    table = pa.table({"at": pa.array([moment], pa.timestamp("s")), "tags": [["a", None]]})
    with pa.ipc.new_file(project.folder / "e.arrow", table.schema) as writer:
        writer.write_table(table)
    copy("e.arrow")
    assert duckdb.sql(f"SELECT \"at\" FROM '{project.folder}/out/e.parquet'").fetchall() == [(moment,)]
    assert project.csv("enrich", "p.toml", "e.arrow")[1] == ["2027-01-02T03:04:05", '["a",null]']


def test_inputs_with_one_name_get_different_outputs(project, copy):
    inputs = ["x/e.csv", "y/e.csv", "y/e.jsonl", "_hidden.csv", "day.1.csv", "day.2.csv"]
    for number, name in enumerate(inputs):
        project.write(name, json.dumps({"n": number}) if name.endswith("jsonl") else f"n\n{number}\n")
    copy(*inputs)
    assert sorted(pq.read_table(project.folder / "out")["n"].to_pylist()) == list(range(len(inputs)))
    assert {"day.1.parquet", "x-e.parquet", "_SUCCESS"} < set(names(project.folder / "out"))


def test_many_tiny_files(project, copy):
    for number in range(1500):
        project.write(f"in/{number}.csv", f"n\n{number}\n")
    copy("in")
    rows = duckdb.sql(f"SELECT n, parse_filename(filename, true)::INT FROM '{project.folder}/out/*.parquet' ORDER BY n")
    assert rows.fetchall() == [(number, number) for number in range(1500)]


def test_results_are_never_mixed_with_an_earlier_jobs_or_with_other_data(project, copy):
    for name in "ab":
        project.write(f"{name}.parquet", {"n": [1]})
    project.write("out/notes.md", "mine")
    copy("*.parquet")
    copy("**/*.parquet")
    assert "it holds the results of" in copy("a.parquet", status=1)
    assert "own input a.parquet" in copy("out/a.parquet", "--overwrite", status=1)
    copy("a.parquet", "--overwrite")
    assert "it holds the results of" in copy(project.write("other/a.parquet", {"n": [2]}), status=1)
    assert names(project.folder / "out") == ["_SUCCESS", "_job", "_report.json", "a.parquet", "notes.md"]
    project.write("out/b.parquet", "not refmap's")
    assert "which refmap did not write" in copy("*.parquet", "--overwrite", status=1)
    assert "which refmap did not write" in project.fails("enrich", "p.toml", "a.parquet", "--out", ".")


def test_csv_and_json_hold_every_value_exactly(project):
    generator = random.Random(3)
    texts = ["", " a ", 'say "x"', "a,b", "line\nend\r", "\\\t\x01\x7f", "Zürich \u2028 😀", None]
    floats = [0.1, -0.0, 1e300, 5e-324, 1e15, 1e16, 123456789.125, 3.0, None]
    first = dt.datetime(1, 1, 1)
    moments = [first + dt.timedelta(microseconds=generator.randrange(315 * 10**15)) for _ in range(50)]
    moments += [dt.datetime(1969, 12, 31, 23, 59, 59, 999000), dt.datetime(2027, 1, 2), None]
    kinds = {
        "text": (texts, pa.string()),
        "float": (floats, pa.float64()),
        "integer": ([0, -(2**63), 2**63 - 1, None], pa.int64()),
        "flag": ([True, False, None], pa.bool_()),
        "local": (moments, pa.timestamp("us")),
        "instant": (moments, pa.timestamp("us", "UTC")),
        "day": ([moment and moment.date() for moment in moments], pa.date32()),
    }
    table = pa.table(
        {name: pa.array(generator.choices(values, k=3000), kind) for name, (values, kind) in kinds.items()}
    )
    job = ["enrich", project.write("p.toml", ""), project.write("e.parquet", table), "--format"]
    lines = [json.loads(line) for line in project.run(*job, "jsonl").stdout.split(b"\n")[:-1]]
    header, *rows = project.csv(*job, "csv")
    for name, parse in [("text", str), ("float", float), ("integer", int), ("day", dt.date.fromisoformat)] + [
        (name, dt.datetime.fromisoformat) for name in ["local", "instant"]
    ]:
        expected = table[name].to_pylist()
        assert [None if line.get(name) is None else parse(line[name]) for line in lines] == expected
        cells = [row[header.index(name)] for row in rows]
        assert [parse(cell) if cell else None for cell in cells] == [None if v == "" else v for v in expected]
    assert [line.get("flag") for line in lines] == table["flag"].to_pylist()


def test_a_closed_pipe_is_not_an_error(project):
    project.write("e.parquet", {"n": range(2_000_000)})
    job = project.start(
        "enrich", project.write("p.toml", ""), "e.parquet", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert job.stdout.readline() == b"n\n"
    job.stdout.close()
    assert (job.stderr.read(), job.wait()) == (b"", 0)


def test_a_terminal_gets_progress_and_a_short_table_with_no_escapes_from_the_data(project):
    project.write("e.parquet", {"text": pa.repeat("\x1b]0;title\x07", 3_000_000)})
    project.env["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    job = project.start("enrich", project.write("p.toml", ""), "e.parquet", stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    while b"Wrote" not in screen:
        screen += os.read(ours, 65536)
    assert job.wait() == 0
    assert b"enriching" in screen and b"left" in screen and b"and 2,999,900 more rows" in screen
    assert b"\x1b]0;" not in screen
