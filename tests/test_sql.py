import datetime as dt
import json
import random
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import refmap
from conftest import Project


def some_null(rng, values):
    return [None if rng.random() < 0.1 else value for value in values]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Tables with each kind of index, and `e`, which probes them in several types."""
    project, rng = Project(tmp_path_factory.mktemp("world")), random.Random(7)

    def draw(top, rows=9000):
        return some_null(rng, [rng.randrange(-2, top) for _ in range(rows)])

    def mapped(function, values):
        return [None if value is None else function(value) for value in values]

    def day(n):
        return dt.date(2027, 1, 1) + dt.timedelta(n)

    def payload(rows):
        return {"v": draw(50, rows), "w": mapped(lambda n: f"s{n}", draw(50, rows))}

    keys = rng.sample(range(50), 40)
    tables = {
        "dense": ({"k": pa.array(keys, pa.int32()), **payload(40)}, "k"),
        "sparse": ({"k": [k * 10**12 for k in keys] + [None], **payload(41)}, "k"),
        "words": ({"k": [f"s{k}" for k in keys], **payload(40)}, "k"),
        "days": ({"k": mapped(day, keys), **payload(40)}, "k"),
        "money": ({"k": pa.array([Decimal(k) / 2 for k in keys], pa.decimal128(6, 2)), **payload(40)}, "k"),
        "pairs": ({"a": [k % 7 for k in keys], "b": [f"s{k // 7}" for k in keys], **payload(40)}, "a,b"),
    }
    for name, (columns, key) in tables.items():
        project.load(name, columns, "--key", key)
    events = {
        "id": range(9000),
        "i": draw(55),
        "small": pa.array(draw(8), pa.int8()),
        "big": mapped(lambda n: n * 10**12, draw(55)),
        "s": mapped(lambda n: f"s{n}", draw(55)),
        "ts": mapped(lambda n: dt.datetime(2027, 1, 1) + dt.timedelta(hours=12 * n), draw(110)),
        "amount": pa.array(mapped(lambda n: Decimal(n) / 4, draw(110)), pa.decimal128(9, 3)),
    }
    project.load("e", events)
    return project


KEYS = {
    "dense": ["{e}.i = {t}.k", "{t}.k = {e}.small", "{e}.i + 1 = {t}.k", "CAST({e}.i AS INT) = {t}.k"],
    "sparse": ["{e}.big = {t}.k", "{e}.i * 1000000000000 = {t}.k"],
    "words": ["{e}.s = {t}.k", "lower(upper({e}.s)) = {t}.k", "'s' || CAST({e}.i AS TEXT) = {t}.k"],
    "days": ["CAST({e}.ts AS DATE) = {t}.k", "{e}.ts = {t}.k"],
    "money": ["{e}.amount = {t}.k", "{e}.small = {t}.k"],
    "pairs": ["{e}.small = {t}.a AND {e}.s = {t}.b", "{t}.b = 's2' AND {t}.a = {e}.small"],
}
EXTRAS = [
    "{t}.v > 20",
    "{e}.i < 30",
    "{t}.v <> {e}.i",
    "{t}.w = {e}.s",
    "{t}.v IS NULL",
    "({t}.v < 9 OR {e}.small = 1)",
]
CARRIED = "x.id, {i} AS i, x.small, x.big, {s} AS s, x.ts, x.amount"


def random_query(rng):
    steps = ["s0 AS (SELECT * FROM e)"]
    for number in range(1, rng.randint(2, 5)):
        table = rng.choice(list(KEYS))
        terms = [rng.choice(KEYS[table]), *rng.sample(EXTRAS, rng.choice([0, 0, 1, 2]))]
        on, earlier = " AND ".join(terms).format(e="x", t="t"), f"s{number - 1} x"
        side = rng.choice(
            [
                table,
                table,
                f"(SELECT * FROM {table} WHERE v % 3 <> 0)",
                f"(SELECT * REPLACE (coalesce(v, 7) AS v) FROM {table})",
            ]
        )
        columns = CARRIED.format(i=rng.choice(["t.v", "x.i", "coalesce(t.v, x.i)"]), s=rng.choice(["t.w", "x.s"]))
        where = rng.choice(["", "", "", "WHERE t.v > 5", "WHERE t.w IS NULL", "WHERE x.i <> 3"])
        exists = f"EXISTS (SELECT 1 FROM {side} t WHERE {on})"
        listed = rng.choice(["dense", "sparse"])
        shapes = [
            *[f"SELECT {columns} FROM {earlier} LEFT JOIN {side} t ON {on} {where}"] * 3,
            f"SELECT {columns} FROM {earlier} JOIN {side} t ON {on} {where}",
            f"SELECT {columns} FROM {side} t RIGHT JOIN {earlier} ON {on} {where}",
            f"SELECT {columns} FROM {side} t, {earlier} WHERE {on}",
            f"SELECT * FROM {earlier} WHERE {rng.choice(['', 'NOT', 'x.i = 4 OR'])} {exists}",
            f"SELECT * FROM {earlier} WHERE i {rng.choice(['', 'NOT'])} IN (SELECT k FROM {listed})",
        ]
        steps.append(f"s{number} AS ({rng.choice(shapes)})")
    return f"WITH {', '.join(steps)} SELECT id, i, s FROM s{len(steps) - 1}"


def test_random_joins_give_the_same_rows_through_indexes_as_through_hash_joins(world):
    fully_indexed = with_rows = 0
    for seed in range(250):
        query = random_query(random.Random(seed))
        rows = world.rows("sql", query)
        assert Counter(rows) == Counter(world.rows("sql", query, "--no-index")), f"seed {seed}: {query}"
        fully_indexed += b"JoinExec" not in world.run("sql", f"EXPLAIN {query}").stdout
        with_rows += bool(rows)
    assert fully_indexed > 200 and with_rows > 150


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, w FROM (SELECT id, i AS k FROM e) LEFT JOIN dense USING (k)",
        "SELECT id, w FROM e JOIN dense ON i = k WHERE v > 10",
        "SELECT id, w FROM dense JOIN e ON i = k",
        "SELECT id, w FROM e LEFT JOIN words ON s = k AND v > 10 AND i > 3",
        "SELECT id, w FROM e LEFT JOIN pairs ON a = small AND b = 's1'",
        "SELECT id, w FROM e LEFT JOIN days ON ts = k",
        "SELECT id, w FROM e LEFT JOIN money ON amount = k",
        "SELECT id FROM e WHERE s IN (SELECT k FROM words)",
        "SELECT id FROM e WHERE i NOT IN (SELECT k FROM dense)",
        "SELECT id FROM e WHERE NOT EXISTS (SELECT 1 FROM sparse WHERE k = big)",
        "SELECT w, count(*), sum(i) FROM e JOIN dense ON i = k GROUP BY w",
        "SELECT w FROM dense WHERE k = 7",
        "SELECT w FROM words WHERE k IN ('s1', 's2', 's2', 's3', 's4', 'none', NULL) AND v > 0",
        "SELECT w FROM days WHERE k = '2027-01-05' OR k = DATE '2027-01-09'",
        "SELECT w FROM pairs WHERE a IN (1, 2) AND b IN ('s0', 's3')",
    ],
)
def test_what_people_write_uses_the_index_and_agrees_with_duckdb(world, query):
    plan = world.run("sql", f"EXPLAIN {query}").stdout.decode()
    assert "JoinExec" not in plan and ("1 lookups" in plan or "IndexScan" in plan), plan
    db = duckdb.connect()
    for path in world.folder.glob("*.parquet"):
        db.register(path.stem, pq.read_table(path))
    assert Counter(world.rows("sql", query)) == Counter(db.sql(query).fetchall())


@pytest.mark.parametrize(
    ("join", "reason"),
    [
        ("LEFT JOIN dense ON i = v", "does not equate `k`"),
        ("FULL JOIN dense ON i = k", "unmatched rows"),
        ("LEFT JOIN words ON i = k", "holds `k` as text"),
        ("LEFT JOIN sparse ON big IS NOT DISTINCT FROM k", "null with null"),
        ("LEFT JOIN sparse ON CAST(i AS DOUBLE) = k", "holds `k` as integer"),
    ],
)
def test_explain_says_why_a_join_uses_no_index(world, join, reason):
    plan = world.run("sql", f"EXPLAIN SELECT id, w FROM e {join}").stdout.decode()
    assert "HashJoinExec" in plan and reason in plan


def random_case(rng, values, depth=0):
    conditions = ["i > 20", "small = 3", "s IS NULL", "i < small OR s = 's4'", "NULL", "i * 1.5e0 > small"]

    def value():
        return random_case(rng, values, depth + 1) if depth < 2 and rng.random() < 0.2 else rng.choice(values)

    arms = " ".join(f"WHEN {rng.choice(conditions)} THEN {value()}" for _ in range(rng.randint(1, 4)))
    return f"CASE {arms} {rng.choice(['', f'ELSE {value()}'])} END"


@pytest.mark.parametrize(
    "values",
    [
        ["i", "small", "7", "coalesce(i, small, -1)"],
        ["i * 0.5e0", "small", "CAST(big AS DOUBLE)"],
        ["i > 9", "true", "s IS NULL"],
        ["ts", "TIMESTAMP '2020-02-02 02:02:02'"],
        ["amount", "CAST(1.5 AS DECIMAL(9, 3))"],
        ["'low'", "''", "'hé'", f"'{'long' * 20}'"],
        ["'a'", "'bb'", "CAST(NULL AS TEXT)"],
        ["'a'", "'bb'", "''"],
        ["s", "'none'"],
    ],
    ids=lambda values: values[0],
)
def test_case_agrees_with_duckdb(world, values):
    rng, e = random.Random(1), pq.read_table(world.folder / "e.parquet")
    columns = [f"{random_case(rng, values)} AS c{number}" for number in range(12)]
    pipeline = world.write("case.toml", f"[[stage]]\nderive = {json.dumps(columns)}")
    expected = duckdb.connect().register("e", e).sql(f"SELECT *, {', '.join(columns)} FROM e").fetchall()
    assert world.rows("enrich", pipeline, "e.parquet") == expected


@pytest.mark.parametrize("guarded", ["100 // n", "CAST(text AS INT)", "big + 1", "CAST(big AS INT)"])
def test_case_keeps_an_arm_from_the_rows_that_it_would_fail_on(project, guarded):
    events = project.write("e.parquet", {"n": [0, 5], "text": ["x", "20"], "big": [2**63 - 1, 20]})
    columns = [f"CASE WHEN n > 0 THEN {guarded} END AS a", f"CASE WHEN n = 0 THEN 0 WHEN {guarded} > 0 THEN 1 END AS b"]
    found = project.table("enrich", project.write("p.toml", f"[[stage]]\nderive = {json.dumps(columns)}"), events)
    assert (found["a"].is_valid().to_pylist(), found["b"].to_pylist()) == ([False, True], [0, 1])


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM dense WHERE k = 1000",
        "SELECT 1 FROM dense WHERE k IN (1, 2, 3, 4)",
        "SELECT k, v + 1 AS next, upper(w) FROM dense WHERE k IN (9, 3, 7, 20, 31) AND v > 10",
        "SELECT d.k, words.v FROM dense d LEFT JOIN words ON d.w = words.k WHERE d.k IN (1, 2, 3, 4, 5)",
        "SELECT count(*), max(v) FROM dense WHERE k IN (1, 2, 3, 4, 5)",
        "SELECT k FROM dense WHERE k IN (1, 2, 3, 4, 5) ORDER BY k DESC LIMIT 2",
        "SELECT id FROM e WHERE i = (SELECT max(v) FROM dense WHERE k IN (3, 4))",
        "SELECT w FROM dense WHERE k = 3 UNION ALL SELECT w FROM words WHERE k = 's4'",
    ],
)
def test_a_point_query_gives_what_a_scan_gives(world, query):
    found, scanned = refmap.open(world.store).sql(query), world.table("sql", query, "--no-index")
    assert found.column_names == scanned.column_names
    assert sorted(map(str, found.to_pylist())) == sorted(map(str, scanned.to_pylist()))


def test_names_ignore_case_unless_that_is_ambiguous(project):
    project.load("Items", "SKU,Name,name\n1,upper,lower\n", "--key", "SKU")
    query = "WITH Picked AS (SELECT I.sku, i.Name, name FROM ITEMS i WHERE Sku = 1) SELECT * FROM picked ORDER BY sKu"
    assert project.rows("sql", query) == [(1, "upper", "lower")]
    assert "there is no column `NAME`" in project.fails("sql", "SELECT NAME FROM items")
    assert "did you mean `Items`?" in project.fails("sql", "SELECT * FROM itmes")


@pytest.mark.parametrize(
    "expression",
    ["n + 1", "n * 2", "-n - 2", "-(-n - 1)", "sum(n)", "sum(n) OVER ()", "9223372036854775807 + 1", "CAST(n AS INT)"],
)
def test_integer_overflow_is_an_error(project, expression):
    project.load("t", {"n": [2**63 - 1] * 2})
    assert any(
        word in project.fails("sql", f"SELECT {expression} FROM t").lower() for word in ["overflow", "cast", "range"]
    )


def test_sums_stay_integers_and_division_gives_the_fraction(project):
    project.load("t", {"n": pa.array([3, 4], pa.int32())})
    assert project.csv("sql", "SELECT sum(n) AS s, sum(n) / count(*) AS mean, 7 / 2 AS half FROM t")[1] == [
        "7",
        "3.5",
        "3.5",
    ]
    assert project.table("sql", "SELECT sum(n) FROM t").schema.types == [pa.int64()]


@pytest.mark.parametrize(
    "statement",
    [
        "COPY t TO 'o.csv'",
        "DROP TABLE t",
        "SET a = 1",
        "SELECT * INTO u FROM t",
        "SELECT * FROM 't.csv'",
        "SELECT 1; DROP TABLE t",
    ],
)
def test_sql_changes_nothing_and_reaches_no_file(project, statement):
    project.load("t", "k\n1\n")
    project.fails("sql", statement)
    assert list(project.versions()) == ["t"] and not (project.folder / "o.csv").exists()


@pytest.fixture
def two_days(project):
    project.load("t", "k,g,v\n1,1,a\n2,1,b\n3,2,c\n", "--key", "k")
    for day in range(2):
        project.write(f"in/{day}.parquet", {"n": range(day * 50_000, (day + 1) * 50_000)})
    return project


def test_a_query_that_is_not_row_by_row_runs_once_over_all_inputs(two_days):
    two_days.write(
        "p.sql", "SELECT v, count(*) AS n FROM events LEFT JOIN t ON n % 4 = k GROUP BY v ORDER BY v LIMIT 2"
    )
    assert "75.0% matched" in two_days.run("enrich", "p.sql", "in", "--out", "out").log
    assert pq.read_table(two_days.folder / "out/result.parquet").to_pydict() == {"v": ["a", "b"], "n": [25_000, 25_000]}
    assert two_days.rows("enrich", two_days.write("p.sql", "SELECT * FROM events LIMIT 2"), "in") == [(0,), (1,)]


@pytest.mark.parametrize(
    ("query", "copies"),
    [
        ("SELECT n FROM events LEFT JOIN t ON n % 3 = g", [1, 2, 1]),
        ("SELECT n, u.v FROM t JOIN events ON n % 3 = t.g LEFT JOIN t u ON u.k = t.g", [0, 2, 1]),
        ("SELECT n FROM events WHERE n % 3 < (SELECT max(g) FROM t)", [1, 1, 0]),
        ("SELECT n, unnest([1, 2]) FROM events", [2, 2, 2]),
    ],
)
def test_a_row_by_row_query_keeps_files_and_order_without_an_index(two_days, query, copies):
    two_days.run("enrich", two_days.write("p.sql", query), "in", "--out", "out")
    for day in range(2):
        expected = [n for n in range(day * 50_000, (day + 1) * 50_000) for _ in range(copies[n % 3])]
        assert pq.read_table(two_days.folder / f"out/{day}.parquet")["n"].to_pylist() == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM m LEFT JOIN a USING (k)",
        "SELECT * FROM m LEFT JOIN z USING (k) LEFT JOIN a USING (k)",
        "SELECT * FROM a RIGHT JOIN m USING (k) LEFT JOIN z USING (k)",
        "SELECT * FROM m FULL JOIN a USING (k) FULL JOIN z USING (k)",
        "SELECT k, m.k AS mk, a.k AS ak FROM m FULL JOIN a USING (k) WHERE k > 1 ORDER BY k",
        "SELECT x.*, in_m FROM m LEFT JOIN a x USING (k) WHERE x.k IS NULL OR k = 1",
        "SELECT m.*, a.* EXCLUDE (k) FROM m LEFT JOIN a USING (k)",
        "SELECT * EXCLUDE (in_a) FROM (SELECT * FROM m LEFT JOIN a USING (k)) JOIN z USING (k)",
        "SELECT k, count(a.k) FROM m FULL JOIN a USING (k) GROUP BY k",
        "SELECT k FROM m JOIN a USING (k) WHERE EXISTS (SELECT 1 FROM z a WHERE a.k = m.k + 1)",
        "SELECT k FROM m LEFT JOIN a USING (k) WHERE EXISTS (SELECT 1 FROM z WHERE z.k = a.k + 1)",
        "SELECT 7 // 2, -7 // 2 FROM m",
    ],
)
def test_using_means_what_it_does_in_duckdb_whatever_the_tables_are_called(project, query):
    db = duckdb.connect()
    for name, keys in {"a": [1, 3], "m": [1, 2], "z": [2, 3, 4]}.items():
        table = pa.table({"k": keys, f"in_{name}": keys})
        project.load(name, table, "--key", "k")
        db.register(name, table)
    assert Counter(project.rows("sql", query)) == Counter(db.sql(query).fetchall())


@pytest.mark.parametrize(
    "query", ["SELECT * FROM t NATURAL LEFT JOIN t u", "SELECT k ^ 2 FROM t", "SELECT * FROM t TABLESAMPLE (1 PERCENT)"]
)
def test_sql_that_would_silently_mean_something_else_is_refused(project, query):
    project.load("t", "k\n1\n")
    assert "hint:" in project.fails("sql", query)


def test_two_hundred_subqueries_that_each_use_the_last_thrice_are_not_inlined(project):
    steps = "".join(
        f", s{n + 1} AS (SELECT CASE WHEN x > 5 THEN x - 5 ELSE x + 1 END AS x FROM s{n})" for n in range(200)
    )
    query = project.write("p.sql", f"WITH s0 AS (SELECT x FROM events){steps} SELECT x FROM s200")
    assert project.rows("enrich", query, project.write("e.csv", "x\n3\n")) == [(5,)]


@pytest.mark.parametrize(("wrong", "right"), [("geo.lat", '"geo.lat"'), ("UnitPrice", '"Unit Price"')])
def test_a_name_that_needs_quotes_is_suggested_with_them(project, wrong, right):
    project.load("g", "SKU,geo.lat,Unit Price\nA,1,1\n", "--key", "SKU")
    assert right in project.fails("sql", f"SELECT {wrong} FROM g", status=None)
    assert project.rows("sql", f"SELECT {right} FROM g") == [(1,)]
