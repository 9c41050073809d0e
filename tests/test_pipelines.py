import pyarrow as pa
import pytest

TOWNS = "zip,town,code\n00501,A,10\n501,B,20\n"


def enrich(project, pipeline, events, *arguments):
    name = "e.csv" if isinstance(events, str) else "e.parquet"
    return project.table(
        "enrich", project.write("p.toml", pipeline), project.write(name, events), *arguments
    ).to_pydict()


def test_a_miss_gives_nulls_and_each_stage_is_counted(project):
    project.load("t", {"k": [0, None, 2], "v": ["zero", "nil", None]}, "--key", "k")
    pipeline = '[[stage]]\nlookup = "t"\n[[stage]]\nfilter = "k IS DISTINCT FROM 3"\n[[stage]]\nlookup = "t"\ntake = []'
    assert enrich(project, pipeline, {"k": [None, 0, 2, 3]}) == {"k": [None, 0, 2], "v": [None, "zero", None]}
    summary = " ".join(project.run("enrich", "p.toml", "e.parquet").log.split())
    for line in ["50.0% matched 2 of 4, 1 null", "75.0% kept 3 of 4", "66.6% matched 2 of 3, 1 null"]:
        assert line in summary


def test_a_lookup_that_matches_nothing_warns_even_when_quiet(project):
    project.load("t", TOWNS, "--key", "zip")
    project.write("p.toml", '[[stage]]\nlookup = "t"')
    assert "matched no rows" in project.run("enrich", "p.toml", project.write("e.csv", "zip\nx\n"), "--quiet").log


def test_a_text_files_column_probes_a_text_key_as_it_was_written(project):
    project.load("towns", TOWNS, "--key", "zip")
    assert enrich(project, '[[stage]]\nlookup = "towns"\ntake = "town"', "zip\n501\n") == {
        "zip": ["501"],
        "town": ["B"],
    }
    project.write("p.sql", "SELECT town FROM events LEFT JOIN towns USING (zip)")
    assert project.rows("enrich", "p.sql", "e.csv") == [("B",)]
    project.load("shops", "shop,zip\n1,501\n", "--key", "shop")
    chain = '[[stage]]\nlookup = "shops"\n[[stage]]\nlookup = "towns"\ntake = "town"'
    assert enrich(project, chain, "shop\n1\n") == {"shop": [1], "zip": [501], "town": ["B"]}


def test_text_probes_an_integer_key_by_value_and_keeps_its_zeros(project):
    project.load("t", "id,rate\n1001,.097\n", "--key", "id")
    pipeline = '[[stage]]\nlookup = "t"\non = "county"'
    assert enrich(project, pipeline, "county\n01001\nx\n") == {"county": ["01001", "x"], "rate": [0.097, None]}


def test_a_typed_integer_cannot_probe_a_text_key_until_it_is_cast(project):
    project.load("t", TOWNS, "--key", "zip")
    project.write("p.toml", '[[stage]]\nlookup = "t"')
    assert "lpad(CAST(x AS TEXT), 5, '0')" in project.fails(
        "enrich", "p.toml", project.write("e.parquet", {"zip": [501]})
    )
    pipeline = "[[stage]]\nlookup = 't'\non = \"lpad(CAST(zip AS TEXT), 5, '0')\""
    assert enrich(project, pipeline, {"zip": [501]})["town"] == ["A"]


def test_names_are_literal_and_case_is_ignored_where_that_is_unambiguous(project):
    project.load("Items", "SKU,geo.lat,Unit Price\na,1.5,2\n", "--key", "sku")
    pipeline = """
        [[stage]]
        lookup = "items"
        take = ["geo.lat", "unit price AS Price (USD)"]
        [[stage]]
        derive = ['"price (usd)" * QTY AS total', "geo.lat + 1 AS lat", "upper(sku) AS sku", "' AS ' AS text"]
        [output]
        exclude = ["GEO.LAT", "Price (USD)"]
    """
    expected = {"sku": ["A"], "Qty": [3], "total": [6], "lat": [2.5], "text": [" AS "]}
    assert enrich(project, pipeline, "Sku,Qty\na,3\n") == expected


def test_parameters_are_values_in_sql_and_text_in_sources(project):
    project.write("ref/mon/t.csv", "k,v\n1,monday\n")
    project.write("ref/tue/t.csv", "k,v\n1,tuesday\n")
    pipeline = """
        params = { day = "mon", note = "", n = 2 }
        tables.t = { source = "ref/$day/t.csv", key = "k" }
        stage = [{ lookup = "t" }, { derive = ["$note AS note", "k - $n AS less"] }]
    """
    assert enrich(project, pipeline, "k\n1\n")["v"] == ["monday"]
    hostile = "x' || 'y"
    result = enrich(project, pipeline, "k\n1\n", "--set", "day=tue", "--set", f"note={hostile}", "--set", "n=-3")
    assert result == {"k": [1], "v": ["tuesday"], "note": [hostile], "less": [4]}
    assert "did you mean `day`?" in project.fails("enrich", "p.toml", "e.csv", "--set", "dya=1")


def test_a_toml_file_may_name_a_query(project):
    project.write("t.csv", TOWNS)
    project.write("job.sql", "SELECT town FROM events JOIN t USING (zip) WHERE code > $least")
    pipeline = 'sql = "job.sql"\nparams.least = 10\ntables.t = { source = "t.csv", key = "zip" }'
    assert enrich(project, pipeline, "zip\n00501\n501\n") == {"town": ["B"]}


def test_integer_division_gives_the_fraction_and_overflow_names_its_line(project):
    assert enrich(project, '[[stage]]\nderive = "n / 2 AS half"', "n\n7\n")["half"] == [3.5]
    project.write("e.csv", "n\n" + "1\n" * 20_000 + "9223372036854775807\n")
    project.write("p.toml", '[[stage]]\nderive = "n + 1 AS unused"\n[output]\ncolumns = ["n"]')
    message = project.fails("enrich", "p.toml", "e.csv", "--out", "out")
    assert "e.csv, line 20002: stage 1 (derive unused)" in message and "9223372036854775807 + 1" in message


def test_two_hundred_steps_that_each_use_the_last_twice_plan_at_once(project):
    stages = [
        f'[[stage]]\nderive = "CASE WHEN x{n} > 5 THEN x{n} - 5 ELSE x{n} + 1 END AS x{n + 1}"' for n in range(200)
    ]
    value = 3
    for _ in stages:
        value = value - 5 if value > 5 else value + 1
    assert enrich(project, "\n".join(stages), "x0\n3\n")["x200"] == [value]


def test_a_large_value_that_every_event_matches_is_cut_into_batches(project):
    project.load("t", {"k": [1], "v": ["x" * 300_000]}, "--key", "k")
    pipeline = 'stage = [{ lookup = "t" }, { derive = "octet_length(v) AS n" }]\noutput.columns = ["n"]'
    assert enrich(project, pipeline, {"k": pa.repeat(1, 8192)}) == {"n": [300_000] * 8192}


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ('[[stage]]\nlookup = "towns"\ntkae = []', "line 3: there is no setting `tkae`\nhint: did you mean `take`?"),
        ('[tables.t]\nsource = "x"\ndelimeter = ";"', "did you mean `delimiter`?"),
        ('[[stage]]\nlookup = "twons"', "did you mean `towns`?"),
        (
            '[[stage]]\nlookup = "towns"\non = "zpi"',
            "stage 1 (lookup towns): there is no column `zpi`\nhint: did you mean `zip`?",
        ),
        ('[[stage]]\nlookup = "towns"\non = ["zip", "code"]', "needs 1 value(s), not 2"),
        ('[[stage]]\nlookup = "towns"', 'take = ["code AS towns_code"]'),
        ('[[stage]]\nlookup = "towns"\nfilter = "true"', "exactly one of"),
        ('[[stage]]\nderive = "cdoe + 1 AS x"', "did you mean `code`?"),
        ('[[stage]]\nderive = "CAST(code AS TEXT)"', "has no name"),
        ('[[stage]]\nderive = "sum(code) AS x"', "one row at a time"),
        ('[[stage]]\nderive = "code code code AS x"', "cannot parse the SQL"),
        (f'[[stage]]\nderive = "{"1 + " * 5000}1 AS x"', "operators deep"),
        ('[[stage]]\nfilter = "code"', "not true or false"),
        ('[output]\ncolumns = ["zip", "ZIP"]', "listed twice"),
        ('[tables.t]\nsource = "town.csv"', "towns.csv`?"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_fix(project, pipeline, message):
    project.load("towns", TOWNS, "--key", "zip")
    assert message in project.fails(
        "explain", project.write("p.toml", pipeline), project.write("e.csv", "zip,code\na,1\n")
    )


@pytest.mark.parametrize(
    "probe", ["CAST(a AS TEXT)", "trim(a)", "coalesce(none, a)", "a || ''", "CASE WHEN n * 2 > 0 THEN a END"]
)
@pytest.mark.parametrize("written", ["1.10", "501"])
def test_a_text_files_column_reaches_a_text_key_as_written_through_any_expression(project, probe, written):
    project.load("t", "k,v\n1.1,no\n1.10,yes\n00501,no\n501,yes\n", "--key", "k")
    events = f"n,a,none\n1,{written},\n"
    pipeline = f"""stage = [{{ derive = "{probe} AS p" }}, {{ lookup = "t", on = "p" }}]"""
    assert enrich(project, pipeline, events)["v"] == ["yes"]
    for on in [f"{probe} = k", f"{probe} = k OR n = 7"]:
        assert project.rows("enrich", project.write("p.sql", f"SELECT v FROM events LEFT JOIN t ON {on}"), "e.csv") == [
            ("yes",)
        ]


def test_a_column_with_no_values_can_be_computed_with(project):
    assert enrich(project, 'stage = [{ derive = "v * 2 AS w" }]', "id,v\n1,\n")["w"] == [None]
    assert project.rows(
        "enrich", project.write("p.sql", "SELECT sum(v) FROM events"), project.write("e.csv", "id,v\n")
    ) == [(None,)]
