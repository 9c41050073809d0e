"""As-of, range, CIDR, prefix and one-to-many lookups, named indexes and normalization, through every door."""

import datetime as dt
import ipaddress
import random
from decimal import Decimal

import pyarrow as pa
import pytest
import refmap
from serving import WRITE


def look_up(project, probes, settings=""):
    """The `v` that each probe finds in `t`, through a stage."""
    pipeline = project.write("p.toml", f"[[stage]]\nlookup = 't'\non = {list(probes)}\ntake = 'v'\n{settings}")
    return project.table("enrich", pipeline, project.write("e.parquet", probes))["v"].to_pylist()


def moments(unit, zone, *texts):
    return pa.array([dt.datetime.fromisoformat(text) for text in texts], pa.timestamp(unit, zone))


def test_as_of_needs_no_order_and_a_null_value_is_a_hit(project):
    content = "k,at,v\nX,30,\nX,10,a\nX,20,b\nX,20,c\nY,1,y\n"
    log = project.fails("load", "t", project.write("t.csv", content), "--key", "k", "--asof", "at")
    assert "t.csv, line 4 and at t.csv, line 5" in log
    project.load("t", content, "--key", "k", "--asof", "at", "--duplicates", "last")
    probes = {"k": ["X"] * 5, "n": [35, 5, 20, None, 14]}
    assert look_up(project, probes) == [None, None, "c", None, "a"]
    assert look_up(project, probes, "direction = 'forward'") == [None, "a", "c", None, "c"]
    assert look_up(project, probes, "direction = 'nearest'\nwithin = 4") == [None, None, "c", None, "a"]
    assert project.rows("get", "t", "X", "35") == [("X", 30, None)]
    assert project.rows("get", "t", "X", "5", "--direction", "forward") == [("X", 10, "a")]


def test_times_compare_exactly_across_units_and_zones(project):
    project.load("t", {"at": moments("ms", "UTC", "2027-01-02T09:00:00.400Z"), "v": [1]}, "--asof", "at")
    assert look_up(project, {"n": moments("s", "+01:00", "2027-01-02T09:00:00Z", "2027-01-02T09:00:01Z")}) == [None, 1]
    start = 1798880400_400_000_000
    nanoseconds = pa.array([start - 1, start + 10**9, start + 10**9 + 1], pa.timestamp("ns", "UTC"))
    assert look_up(project, {"n": nanoseconds}, "within = '1s'") == [None, 1, None]
    with pytest.raises(AssertionError, match="AT TIME ZONE"):
        look_up(project, {"n": moments("s", None, "2027-01-02T10:00:00")})
    with pytest.raises(AssertionError, match="`within` needs a unit"):
        look_up(project, {"n": nanoseconds}, "within = 3")


def test_a_date_covers_its_whole_day(project):
    project.load("t", "lo,hi,v\n0001-01-01,2027-01-31,old\n2027-02-01,9999-12-31,new\n", "--range", "lo,hi")
    assert look_up(project, {"n": moments("ns", None, "2027-01-31T23:59:59", "2027-02-01")}) == ["old", "new"]
    assert look_up(project, {"n": moments("us", "Asia/Tokyo", "2027-01-31T20:00:00Z")}) == ["new"]
    project.run("drop", "t")
    project.load("t", "at,v\n2027-01-04 09:00:00,early\n2027-01-04 17:00:00,late\n", "--asof", "at")
    days = {"n": [dt.date(2027, 1, 3), dt.date(2027, 1, 4)]}
    assert look_up(project, days) == [None, "late"]
    assert look_up(project, days, "direction = 'forward'") == ["early", "early"]


def test_overlapping_ranges_need_a_winner(project):
    content = "lo,hi,v\n0,100,A\n10,20,B\n200,,C\n150,150,D\n"
    log = project.fails("load", "t", project.write("t.csv", content), "--range", "lo,hi")
    assert "overlap, at t.csv, line 2 and at t.csv, line 3" in log
    project.load("t", content, "--range", "lo,hi", "--overlaps", "narrowest")
    assert look_up(project, {"n": [15, 50, 100, 150, 999, -1]}) == ["B", "A", "A", "D", "C", None]
    assert look_up(project, {"n": [100.5, -0.0, float("nan"), float("inf")]}) == [None, "A", None, "C"]
    assert look_up(project, {"n": [Decimal("20.00"), Decimal("20.01")]}) == ["B", "A"]
    log = project.fails("load", "u", project.write("u.csv", content + "9,3,E\n"), "--range", "lo,hi")
    assert "ends before it begins, at u.csv, line 6" in log


@pytest.mark.parametrize(
    ("rows", "probes"),
    [
        ("00501,00599,a\n10001,10099,b", ["00550", "10001", "9999"]),
        ("9.0.0.0,9.255.255.255,a\n2001:db8::,2001:db8::ff,b", ["9.100.0.1", "2001:db8::9", "10.0.0.0"]),
        ("AA,FZ,a\nG,M,b", ["B", "M", "MA"]),
        ("0,9.99,a\n10,19.99,b", ["9.99", "10", "9.995"]),
    ],
)
def test_ranges_of_codes_and_addresses_compare_as_they_are_meant(project, rows, probes):
    project.load("t", f"lo,hi,v\n{rows}\n", "--range", "lo,hi")
    assert look_up(project, {"n": probes}) == ["a", "b", None]


@pytest.mark.parametrize(
    ("content", "option", "message"),
    [
        ("lo,hi\n0,9\n10,open\n", ["--range", "lo,hi"], "`nulls`"),
        ("lo,hi\n0.1,0.2\n0.5,NaN\n", ["--range", "lo,hi"], "not a number"),
        ("at\n31/01/27\n", ["--asof", "at"], "date_format"),
        ("net\n192.0.2.1/24\n", ["--cidr", "net"], "bits set past its length, at t.csv, line 2"),
        ("net\n192.0.2.0/33\n", ["--cidr", "net"], "is not a network"),
    ],
)
def test_what_has_no_order_is_refused(project, content, option, message):
    assert message in project.fails("load", "t", project.write("t.csv", content), *option)


def test_cidr_keeps_the_families_apart_and_takes_any_form_of_address(project):
    project.load("t", "net,v\n192.0.2.0/24,A\n192.0.2.128/25,B\n0.0.0.0/0,C\n2001:db8::1/128,D\n", "--cidr", "net")
    text = ["::ffff:192.0.2.200", "c000:200::1", "198.51.100.1", "2001:db8::1", "junk"]
    assert look_up(project, {"n": text}) == ["B", None, "C", "D", None]
    assert look_up(project, {"n": [ipaddress.ip_address(a).packed for a in text[:4]]}) == ["B", None, "C", "D"]
    assert look_up(project, {"n": [int(ipaddress.ip_address("192.0.2.1")), -1, 2**32]}) == ["A", None, None]


def test_prefixes_are_text_and_ignore_a_plus(project):
    project.load("t", "code,v\n4,a\n44,b\n4420,c\n", "--prefix", "code")
    assert look_up(project, {"n": ["4421", "+44207", "4", "044", ""]}) == ["b", "c", "a", None, None]
    assert project.rows("enrich", "p.toml", project.write("e.csv", "n\n4421\n")) == [("4421", "b")]
    with pytest.raises(AssertionError, match="CAST"):
        look_up(project, {"n": [4421]})


def test_many_matches_are_rows_or_lists_as_the_stage_says(project):
    project.load("t", "k,v\n1,a\n2,b\n1,c\n", "--key", "k", "--duplicates", "all")
    assert look_up(project, {"n": [1, 3, 2]}, "many = 'rows'") == ["a", "c", None, "b"]
    assert look_up(project, {"n": [1, 3, 2]}, "many = 'list'") == [["a", "c"], None, ["b"]]
    assert project.rows("get", "t", "1") == [(1, "a"), (1, "c")]
    with pytest.raises(AssertionError, match='many = "rows"'):
        look_up(project, {"n": [1]})


def test_one_event_may_fan_out_past_any_batch(project):
    project.load("t", {"k": [1] * 50_000 + [2], "v": range(50_001)}, "--key", "k", "--duplicates", "all")
    assert look_up(project, {"n": [2, 1, None, 1]}, "many = 'rows'") == [50_000, *range(50_000), None, *range(50_000)]


NAMED = """
[tables.t]
source = "t.csv"
key = "id"
indexes.by_email = { key = "email", normalize = ["trim", "case", "nfc"] }
indexes.by_zip = { key = "zip", normalize = ["zeros"], duplicates = "all" }
indexes.joined = { asof = "joined" }
"""


def test_named_indexes_share_one_copy_and_are_reached_through_every_door(project, store, serve):
    content = "id,email,zip,joined\n1,Zoë@Straße.de ,00501,2027-01-01\n2,b@c.de,501,2027-01-09\n"
    project.write("t.csv", content)
    project.run("load", project.write("p.toml", NAMED))
    assert len(list(project.store.glob("versions/*/*.arrow"))) == 1
    spelled = " zoe\u0308@STRASSE.DE"
    assert project.rows("sql", f"SELECT lookup('t.by_email', '{spelled}').id") == [(1,)]
    server = serve()
    assert project.rows("get", "t.by_zip", "0501") == project.rows("get", "t.by_zip", "0501", "--server", server.url)
    assert '"id":1' in server.http("/tables/t.joined/2027-01-08")[1]
    for door in [store, refmap.connect(server.url, WRITE)]:
        assert door.table("t.by_email")[spelled]["id"] == 1
        assert door.table("t.by_zip").lookup([501, 7], "id")["id"].to_pylist() == [[1, 2], None]
        days = [dt.date(2027, 1, 3), dt.date(2027, 1, 8)]
        found = door.table("t.joined").lookup(days, "id", direction="forward", within=dt.timedelta(days=2))
        assert found["id"].to_pylist() == [None, 2]
        nets = door.load("nets", pa.table({"net": ["192.0.2.0/24"]}), cidr="net")
        assert ("192.0.2.9" in nets, "192.0.3.9" in nets) == (True, False)
    assert "did you mean `by_zip`" in project.fails("get", "t.by_zap", "1")


def test_keys_that_normalize_alike_are_duplicates(project):
    source = project.write("t.csv", "k,v\n" + "x" * 40 + ",1\n" + "X" * 40 + ",2\n")
    assert "not unique" in project.fails("load", "t", source, "--key", "k", "--normalize", "case")
    project.run("load", "t", source, "--key", "k", "--normalize", "case", "--duplicates", "last")
    assert look_up(project, {"n": ["xX" * 20]}) == [2]


JOINS = [
    "ASOF JOIN rates t MATCH_CONDITION (e.n >= t.lo) ON e.k = t.k",
    "ASOF JOIN rates t MATCH_CONDITION (e.n > t.lo) ON e.k = t.k",
    "ASOF JOIN rates t MATCH_CONDITION (e.n < t.lo) ON e.k = t.k",
    "ASOF JOIN days t MATCH_CONDITION (e.at <= t.lo)",
    "ASOF JOIN days t MATCH_CONDITION (e.at > t.lo)",
    "JOIN bands t ON e.k = t.k AND e.n BETWEEN t.lo AND t.hi",
    "LEFT JOIN bands t ON e.k = t.k AND e.x BETWEEN t.lo AND t.hi",
    "LEFT JOIN bands t ON e.k = t.k AND t.lo < e.n AND e.n < t.hi AND t.v > 9",
    "LEFT JOIN bands t ON e.k = t.k AND e.n >= t.lo AND (e.n <= t.hi OR t.hi IS NULL)",
    "LEFT JOIN spans t ON e.at BETWEEN t.lo AND t.hi",
    "LEFT JOIN weights t ON e.x >= t.lo AND e.x < t.hi",
    "JOIN many t ON e.k = t.k AND t.v > e.n",
    "LEFT JOIN many t ON e.k = t.k",
]


def test_sql_joins_through_every_kind_of_index_give_the_rows_of_ordinary_joins(project):
    generator, start = random.Random(1), dt.datetime(2027, 1, 1)
    rows = [(k, lo) for k in "abc" for lo in generator.sample(range(0, 60, 5), 8)]
    table = {"k": [k for k, _ in rows], "lo": [lo for _, lo in rows], "v": range(len(rows))}
    days = [start.date() + dt.timedelta(day) for day in range(0, 12, 3)]
    project.load("rates", table, "--key", "k", "--asof", "lo")
    project.load("many", table, "--key", "k", "--duplicates", "all")
    project.load(
        "bands", table | {"hi": [lo + 3 if lo < 55 else None for _, lo in rows]}, "--key", "k", "--range", "lo,hi"
    )
    project.load("days", {"lo": days, "v": range(4)}, "--asof", "lo")
    project.load(
        "spans", {"lo": days, "hi": [day + dt.timedelta(1) for day in days], "v": range(4)}, "--range", "lo,hi"
    )
    project.load("weights", {"lo": [-9.0, 0.0], "hi": [0.0, 7.5], "v": [0, 1]}, "--range", "lo,hi", "--bounds", "[)")

    def some(values):
        return [generator.choice([*values, None]) for _ in range(2000)]

    hours = [start + dt.timedelta(hours=hours) for hours in range(-24, 300, 12)]
    halves = [-0.0, float("nan"), *(n / 2 for n in range(-3, 130))]
    project.load(
        "e", {"id": range(2000), "k": some("abcd"), "n": some(range(-2, 70)), "x": some(halves), "at": some(hours)}
    )
    for join in JOINS:
        query = f"SELECT e.id, t.v FROM e {join} ORDER BY e.id, t.v"
        assert "FusedLookupExec" in project.run("sql", f"EXPLAIN {query}").stdout.decode(), join
        assert project.rows("sql", query) == project.rows("sql", query, "--no-index"), join


def test_sql_says_why_an_index_cannot_stand_in_for_a_join(project):
    project.load("t", "lo,hi\n0,100\n10,20\n", "--range", "lo,hi", "--overlaps", "narrowest")
    query = "SELECT lo FROM (VALUES (15)) e(n) JOIN t ON n BETWEEN lo AND hi ORDER BY lo"
    assert project.rows("sql", query) == [(0,), (10,)]
    assert "may overlap" in project.run("sql", f"EXPLAIN {query}").stdout.decode()


def test_the_lookup_function_is_fused_and_probes_once(project):
    project.load("nets", "net,owner,country\n192.0.2.0/24,docs,ZZ\n", "--cidr", "net")
    project.load("zips", "zip,town\n00501,A\n501,B\n", "--key", "zip")
    events = project.write("e.csv", "ip,zip\n192.0.2.7,501\n10.0.0.1,502\n")
    columns = "lookup('nets', ip).owner AS o, lookup('nets', ip)['country'] AS c, lookup('zips', zip).town AS t"
    stages = f"[[stage]]\nderive = {columns.split(', l')[:1] + ['l' + c for c in columns.split(', l')[1:]]}\n"
    for pipeline in [project.write("p.sql", f"SELECT {columns} FROM events"), project.write("p.toml", stages)]:
        assert project.table("enrich", pipeline, events).select(["o", "c", "t"]).to_pylist() == [
            {"o": "docs", "c": "ZZ", "t": "B"},
            {"o": None, "c": None, "t": None},
        ]
        assert "FusedLookupExec: 2 lookups" in project.run("explain", pipeline, events).stdout.decode()
