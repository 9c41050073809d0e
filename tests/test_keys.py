"""Keys, bounds and probes at the edges of their types."""

import datetime as dt
import json

import pyarrow as pa
import pytest
from test_lookups import look_up, moments


@pytest.mark.parametrize("padding", ["", "x" * 40], ids=["short", "long"])
def test_the_parts_of_a_key_never_run_together_and_a_null_part_misses(project, padding):
    table = {"a": [padding + "ab", padding + "a", "z", "z"], "b": ["c", "bc", None, ""], "v": [1, 2, 3, 4]}
    project.load("t", table, "--key", "a,b")
    probes = {"a": [*table["a"], padding + "abc"], "b": [*table["b"], ""]}
    assert look_up(project, probes) == [1, 2, None, 4, None]


def test_a_required_column_becomes_nullable_when_it_is_taken(project):
    schema = pa.schema([pa.field(name, pa.int64(), nullable=False) for name in "kv"])
    project.load("t", pa.table({"k": [1], "v": [5]}, schema), "--key", "k")
    assert look_up(project, {"k": [1, 2]}) == [5, None]
    assert project.table("enrich", "p.toml", "e.parquet").schema.field("v").nullable


@pytest.mark.parametrize(("rule", "kept"), [("first", "a"), ("last", "c")])
def test_duplicates_across_files_are_settled_by_path_however_long_each_takes_to_read(project, rule, kept):
    for name, others in [("c", []), ("a", range(10, 300_000)), ("b", [])]:
        project.write(f"in/{name}.csv", "k,v\n" + "".join(f"{k},{name}\n" for k in [*others, 4]))
    for threads in [1, 4]:
        project.run("load", "t", "in/*.csv", "--key", "k", "--duplicates", rule, "--threads", threads, "--force")
        assert project.rows("get", "t", 4) == [(4, kept)]


def test_an_integer_never_probes_text_bounds_and_the_error_names_both_types(project):
    project.load("t", {"lo": ["9"], "hi": ["100"], "v": [1]}, "--range", "lo,hi")
    with pytest.raises(AssertionError, match="type integer .* which is text\n.*CAST"):
        look_up(project, {"n": [50]})


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_only_a_declared_zone_places_a_naive_time_and_never_the_hosts(project, zone):
    project.env["TZ"] = zone
    project.load("t", "at,v\n2027-01-02T09:00:00.400Z,1\n", "--asof", "at")
    pipeline = project.write(
        "p.toml", "events.types = { at = 'timestamp(Europe/Paris)' }\nstage = [{ lookup = 't', take = 'v' }]"
    )
    events = project.write("e.csv", "at\n2027-01-02 10:00:00\n2027-01-02 10:00:01\n")
    assert project.table("enrich", pipeline, events)["v"].to_pylist() == [None, 1]


@pytest.mark.parametrize(
    "points",
    [[1, 2, 3], [0.5, 1.5, 2.5], list("abc"), [dt.date(2027, 1, day) for day in (1, 2, 3)]],
    ids=lambda points: type(points[0]).__name__,
)
def test_a_null_bound_is_open_at_either_end_and_the_other_is_included_as_declared(project, points):
    low, _, high = points
    table = {"lo": [None, high], "hi": [low, None], "v": ["below", "above"]}
    for bounds, expected in [("[]", ["below", None, "above"]), ("[)", [None, None, "above"])]:
        project.load("t", table, "--range", "lo,hi", "--bounds", bounds)
        assert look_up(project, {"n": points}) == expected


@pytest.mark.parametrize("kind", ["csv", "int96"])
def test_a_range_from_year_1_to_9999_holds_nanosecond_events(project, kind):
    first, last = dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59)
    content = f"lo,hi,v\n{first},{last},1\n" if kind == "csv" else {"lo": [first], "hi": [last], "v": [1]}
    source = project.write("t", content, use_deprecated_int96_timestamps=True, store_schema=False)
    project.run("load", "t", source, "--range", "lo,hi")
    assert look_up(project, {"n": moments("ns", None, "2026-06-01T12:00:00")}) == [1]


def test_networks_of_every_length_match_and_junk_is_counted_as_invalid(project):
    project.load("t", "net,v\n::/0,all\n192.0.2.7/32,one\n", "--cidr", "net")
    probes = {"n": ["192.0.2.7", "192.0.2.6", "2001:db8::1", "junk", None]}
    assert look_up(project, probes) == ["one", None, "all", None, None]
    project.run("enrich", "p.toml", "e.parquet", "--out", "out")
    [stage] = json.loads((project.folder / "out/_report.json").read_text())["stages"]
    assert [stage[name] for name in ["matched", "missed", "invalid_keys", "null_keys"]] == [2, 1, 1, 1]


def test_as_of_takes_both_zeros_for_one_and_gives_nan_no_place(project):
    nan = float("nan")
    project.load("t", {"at": [0.0, 1.0], "v": ["zero", "one"]}, "--asof", "at")
    assert look_up(project, {"n": [-0.0, nan, -nan]}) == ["zero", None, None]
    for values, message in [([0.0, -0.0], "row 1 and at u.parquet, row 2"), ([0.0, nan], "not a number")]:
        source = project.write("u.parquet", {"at": values, "v": [1, 2]})
        assert message in project.fails("load", "u", source, "--asof", "at")
