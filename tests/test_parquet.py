"""refmap encodes most columns itself, so other readers must agree on their values and bounds."""

import json
import math
import random
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest


def assert_every_reader_finds(expected, project, bounded):
    path = project.folder / "out/e.parquet"
    assert pq.read_table(path.parent) == expected
    assert duckdb.sql(f"FROM '{path.parent}/*.parquet'").to_arrow_table().cast(expected.schema) == expected
    assert pl.read_parquet(path.parent / "*.parquet").equals(pl.from_arrow(expected))
    assert project.table("enrich", project.write("p.toml", ""), path) == expected

    file = pq.ParquetFile(path)
    assert file.num_row_groups > 1
    for group in range(file.num_row_groups):
        for position in bounded:
            values, chunk = file.read_row_group(group).column(position), file.metadata.row_group(group).column(position)
            bounds = pc.min_max(values).as_py()
            assert (chunk.statistics.min, chunk.statistics.max) == (bounds["min"], bounds["max"])
            assert chunk.statistics.null_count == values.null_count


def test_text_of_every_shape_survives_parquet_in_every_reader(project):
    rng, rows = random.Random(1), 300_000
    words = ["", "a", "a\0", "é☃", "fifteen bytes..", "sixteen bytes...", "x" * 47, "y" * 49, None]
    columns = {
        "few": rng.choices(words, k=rows),
        "distinct": [f"same long prefix {rng.random()}" if n % 7 else None for n in range(rows)],
        "turns_distinct": [f"{n:020}" if n > 2000 else "early" for n in range(rows)],
        "late": [None] * (rows - 1) + ["z" * 1000],
        "constant": ["k"] * rows,
        "nested": [[str(n % 3)] for n in range(rows)],
        "k": [rng.randrange(5200) for _ in range(rows)],
    }
    labels = [None if n % 11 == 0 else f"label {n % 3000}" for n in range(5000)]
    project.load("t", {"k": range(5000), "label": labels}, "--key", "k")
    project.run(
        "enrich",
        project.write("p.toml", 'stage = [{ lookup = "t" }]'),
        project.write("e.parquet", columns),
        "--out",
        "out",
    )
    expected = pa.table({**columns, "label": [labels[k] if k < 5000 else None for k in columns["k"]]})

    assert_every_reader_finds(expected, project, bounded=(0, 1, 2, 4, 6, 7))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("output", ["", "[output]\ncolumns = ['rate', 'size', 'zone', 'note']"])
def test_text_gives_the_same_rows_and_counts_whether_or_not_its_file_has_dictionaries(project, format, output):
    rng, rows = random.Random(2), 140_000
    project.load("rates", {"code": ["EUR", "USD", ""], "rate": [1, 2, 3]}, "--key", "code", "--normalize", "case")
    project.load("sizes", {"number": [7, 8], "size": [1, 2]}, "--key", "number")
    project.load("zones", {"network": ["10.0.0.0/8"], "zone": [1]}, "--cidr", "network")
    stages = ["lookup = 'rates'", "filter = 'n % 9 > 0'", "lookup = 'sizes'", "lookup = 'zones'\non = 'ip'"]
    pipeline = project.write("p.toml", "".join(f"[[stage]]\n{stage}\n" for stage in stages) + output)
    # Each row group has a dictionary of its own, and the last has no values.
    choices = {"code": ["eur", "USD", "", "XXX"], "number": ["07", "8", "9", "x"], "ip": ["10.0.0.1", "::1", "x"]}
    choices["note"] = ["\u00e9", "y" * 300]
    events = {name: rng.choices([*values, None], k=rows) + [None] * 70_000 for name, values in choices.items()}

    def run(use_dictionary):
        project.write("e.parquet", events | {"n": range(210_000)}, use_dictionary=use_dictionary, row_group_size=70_000)
        project.run("enrich", pipeline, "e.parquet", "--out", "out", "--overwrite", "--format", format)
        stages = json.loads((project.folder / "out/_report.json").read_text())["stages"]
        read = pq.read_table if format == "parquet" else lambda path: pa.ipc.open_file(path.read_bytes()).read_all()
        return read(project.folder / f"out/e.{format}"), [stage | {"seconds": 0, "causes": 0} for stage in stages]

    assert run(use_dictionary=True) == run(use_dictionary=False)


@pytest.mark.parametrize("rows", [1, 2, 33, 129, 130, 161])
def test_distinct_text_of_any_count_and_length_keeps_no_bytes_of_its_nulls(project, rows):
    text = pa.array([str(n) * (n**3 % 700) for n in range(rows)])
    events = project.write("e.parquet", {"n": range(rows), "text": text})
    pipeline = project.write("p.toml", "stage = [{ derive = \"nullif(text, repeat('3', 27)) AS masked\" }]")
    project.run("enrich", pipeline, events, "--out", "out")
    expected = [(value, None if value == "3" * 27 else value) for value in text.to_pylist()]
    path = project.folder / "out/e.parquet"
    assert duckdb.sql(f"SELECT text, masked FROM '{path}'").fetchall() == expected
    assert pl.read_parquet(path).drop("n").rows() == pl.from_arrow(pq.read_table(path)).drop("n").rows() == expected


def test_numbers_that_repeat_survive_parquet_in_every_reader(project):
    rng, rows = np.random.default_rng(1), 500_000
    small = pa.array(rng.integers(-40, 40, rows), mask=rng.random(rows) < 0.1)
    cents = pa.array([Decimal(n).scaleb(-2) for n in range(-150, 150)]).take(rng.integers(300, size=rows))
    # A sample of each row group repeats, and the rest overflows the dictionary.
    turns_distinct = np.where(np.arange(rows) % 250_000 < 2000, 7, rng.integers(-(2**62), 2**62, rows))
    expected = pa.table(
        {
            "int32": small.cast(pa.int32()),
            "extremes": rng.choice([-(2**63), -1, 0, 2**63 - 1], rows),
            "turns_distinct": turns_distinct,
            "late": pa.array([None] * (rows - 1) + [5]),
            "date": small.cast(pa.int32()).cast(pa.date32()),
            "time": small.cast(pa.timestamp("us")),
            "narrow_decimal": cents.cast(pa.decimal128(6, 2)),
            "decimal": cents.cast(pa.decimal128(15, 2)),
            "wide_decimal": cents.cast(pa.decimal128(30, 2)),
            "unsigned": rng.choice(np.array([0, 2**64 - 1], np.uint64), rows),
            "float": pc.divide(small, 8.0),
            "floats_turn_distinct": turns_distinct / 3,
        }
    )
    events = project.write("e.parquet", expected, row_group_size=250_000)
    project.run("enrich", project.write("p.toml", ""), events, "--out", "out")
    assert_every_reader_finds(expected, project, bounded=range(10))


def test_the_bounds_of_floats_leave_out_nan_and_prune_no_row(project):
    values = [-2.5, -1.0, -0.0, 0.0, math.inf, math.nan, None] * 100
    events = project.write("e.parquet", {"x": values, "negative": [-3.0, -2.0] * 350, "nans": [math.nan] * 700})
    project.run("enrich", project.write("p.toml", ""), events, "--out", "out")
    path = project.folder / "out/e.parquet"
    assert repr(pq.read_table(path)["x"].to_pylist()) == repr(values)
    bounds = duckdb.sql(f"SELECT stats_min_value, stats_max_value FROM parquet_metadata('{path}')").fetchall()
    # DuckDB sorts NaN last, so it takes no upper bound from a column that counts some.
    assert bounds == [("-2.5", None), ("-3.0", "-2.0"), (None, None)]
    for condition, count in [("x = 0", 200), ("x < -2", 100), ("x = 'nan'", 100), ("negative > -2.5", 350)]:
        assert duckdb.sql(f"SELECT count(*) FROM '{path}' WHERE {condition}").fetchall() == [(count,)]
