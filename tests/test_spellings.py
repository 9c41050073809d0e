"""Files as people save them read as a clean one does, or are refused by name."""

import datetime as dt
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

CLEAN = "id,name,price,day\n1,Åsa,1234.5,2027-01-31\n2,O'Neil,-0.25,2027-02-01\n"
VARIANTS = {
    "german": "id;name;price;day\n1;Åsa;1.234,5;31.01.2027\n2;O'Neil;-0,25;01.02.2027\n",
    "french": "id;name;price;day\n1;Åsa;1\u202f234,5;31/01/2027\n2;O'Neil;-0,25;01/02/2027\n",
    "american": 'id,name,price,day\n1,Åsa,"1,234.50",1/31/2027\n2,O\'Neil,-0.25,2/1/2027\n',
    "months": 'id,name,price,day\n1,Åsa,1234.5,31 Jan 2027\n2,O\'Neil,-0.25,"February 1, 2027"\n',
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "comments": '# Prices, as of today\n# "draft"\n\n' + CLEAN.replace("\n2,", "\n# one more\n2,"),
    "title in a later cell": ",Price list,,\n,,,\n" + CLEAN,
    "numbered columns": "1,2,3,4\n" + CLEAN,
    "single quotes": "'id','name','price','day'\n1,'Åsa',1234.5,2027-01-31\n2,'O''Neil',-0.25,2027-02-01\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_as_the_clean_file(project, variant):
    assert project.read(VARIANTS[variant]) == project.read(CLEAN)


@pytest.mark.parametrize(
    ("content", "setting", "choices"),
    [
        ("k,v\na,01/02/2027\n", "--day-first", {"true": dt.date(2027, 2, 1), "false": dt.date(2027, 1, 2)}),
        ("k;v\na;1.234\n", "--decimal", {",": 1234, ".": 1.234}),
        ("k\tv\na\t1,234\n", "--decimal", {",": 1.234, ".": 1234}),
    ],
)
def test_what_reads_two_ways_is_refused_by_name_unless_it_is_not_read(project, content, setting, choices):
    log = project.fails("load", "t", project.write("t.csv", content))
    assert "column `v`" in log and setting in log
    for choice, value in choices.items():
        assert project.read(content, setting, choice)["v"].to_pylist() == [value]
    assert project.rows("enrich", project.write("k.sql", "SELECT k FROM events"), "t.csv") == [("a",)]


def test_another_column_settles_the_decimal_mark(project):
    assert project.read("a;b\n1.234;0,5\n").to_pylist() == [{"a": 1234, "b": 0.5}]


@pytest.mark.parametrize(
    ("usual", "last", "options", "first"),
    [
        ("01/02/2027", "13/02/2027", [], dt.date(2027, 2, 1)),
        ("01/01/2027", "01/13/2027", [], dt.date(2027, 1, 1)),
        ("12", "1.234,5", [], 12.0),
        ("12", "1,5", ["--types", "v=float"], 12.0),
        ("1,5", "n.a.", [], "1,5"),
    ],
)
def test_one_late_row_decides_the_whole_column(project, usual, last, options, first):
    project.load("t", "k;v\n" + f"a;{usual}\n" * 200_000 + f"b;{last}\n", *options)
    assert project.rows("sql", "SELECT DISTINCT v FROM t WHERE k = 'a'") == [(first,)]


def test_a_missing_header_is_noticed_and_one_of_years_is_kept(project):
    assert project.read("# networks\n#\n192.0.2.0/24\n198.51.100.0/24\n").to_pydict() == {
        "column1": ["192.0.2.0/24", "198.51.100.0/24"]
    }
    assert project.read("1|a\n1201|b\n").num_rows == 2
    assert project.read("Source,Bank\n\ncountry,code,unit,2026,2027\nAruba,AW,n,1,2\n").column_names[3:] == [
        "2026",
        "2027",
    ]
    assert project.read("#id,v\n#1,a\n").to_pylist() == [{"#id": "#1", "v": "a"}]
    assert "`header`" in project.fails("load", "t", project.write("t.csv", "0,1,2\n5,9,4\n"))


def test_each_guess_can_be_overridden(project):
    assert project.read('a\tb\n"x"y\t2\n', "--quote", "none")["a"].to_pylist() == ['"x"y']
    assert project.read('a,b\n"x\\"y",2\n', "--escape", "\\")["a"].to_pylist() == ['x"y']
    assert project.read("x,y\na,b\n%c,d\n1,2\n", "--skip", "1", "--comment", "%").to_pylist() == [{"a": 1, "b": 2}]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_a_workbook_reads_as_its_csv_would(project):
    rows = [
        ["id", "name", "price", "day"],
        [1, "Åsa", 1234.5, dt.date(2027, 1, 31)],
        [],
        [2, "O'Neil", -0.25, dt.date(2027, 2, 1)],
    ]
    codes = [["zip", "at", "ok"], ["00501", dt.datetime(2027, 1, 2, 9, 30), True]]
    sheets = {"Empty": [], "About": [["Exported today"], ["by finance"]], "Prices": [["Price list"], [], *rows]}
    assert project.read(workbook(**sheets), name="book.xlsx") == project.read(CLEAN)
    assert "and not `About`" in project.run("load", "t", "book.xlsx").log
    content = workbook(**sheets, Codes=codes)
    assert project.read(content, "--sheet", "codes", name="book.xlsx").to_pylist() == [dict(zip(*codes, strict=True))]
    assert "the sheets `Prices`, `Codes`" in project.fails("load", "u", "book.xlsx")
    assert "did you mean `Codes`" in project.fails("load", "u", "book.xlsx", "--sheet", "Code")


def test_hive_folders_give_columns(project):
    table = pa.table({"v": [1, 2, 3], "year": [2026, 2027, 2027], "zip": ["00501", "a/b", None]})
    ds.write_dataset(
        table, project.folder / "d", format="parquet", partitioning=["year", "zip"], partitioning_flavor="hive"
    )
    project.run("load", "t", "d", "--key", "year,v")
    assert project.table("sql", "SELECT * FROM t ORDER BY v") == table
    project.run("load", "u", "d", "--partitions", "false")
    assert project.table("sql", "SELECT * FROM u").column_names == ["v"]


def test_a_nested_field_can_be_a_key(project):
    project.load("t", '{"user":{"id":7},"v":1}\n{"user":null,"v":2}\n', "--key", "user.id", suffix="jsonl")
    assert project.rows("get", "t", "7") == [({"id": 7}, 1, 7)]


def test_a_query_defines_a_table_and_can_unpivot(project):
    query = (
        "SELECT day, currency, rate FROM source UNPIVOT (rate FOR currency IN (USD, JPY, CYP)) WHERE day > '2027-01-01'"
    )
    content = "day,USD,JPY,CYP\n2027-01-01,1.1,160,N/A\n2027-01-04,1.2,N/A,N/A\n2027-01-05,1.3,161,N/A\n"
    project.load("fx", content, "--query", query, "--key", "currency", "--asof", "day")
    assert project.rows("sql", "SELECT currency, rate FROM fx") == [("USD", 1.2), ("USD", 1.3), ("JPY", 161.0)]


@pytest.mark.parametrize(
    ("name", "content"),
    [("e.csv", "k,v\n1,1\n2\n3,x\n4,4\n"), ("e.jsonl", '\n{"k":1,"v":1}\n{"k":2,\n{"k":3,"v":"x"}\n{"k":4,"v":4}\n')],
)
def test_bad_rows_are_set_aside_only_up_to_a_declared_limit(project, name, content):
    options = [project.write(name, content), "--types", "v=integer", "--max-bad-rows"]
    assert "more than the 1 bad row(s)" in project.fails("load", "t", *options, 1)
    project.run("load", "t", *options, 2)
    project.run("enrich", project.write("copy.toml", ""), *options, 2, "--out", "out")
    assert project.rows("sql", "SELECT k FROM t") == [(1,), (4,)]
    for rejects in [project.store / "rejects/t.ndjson", project.folder / "out/_rejects/e.ndjson"]:
        rows = [json.loads(line) for line in rejects.open()]
        assert [row["_text"] for row in rows] == content.split("\n")[2:4]
        assert f"{name}, line 4" in rows[1]["_reason"]


def test_inspect_shows_guesses_keys_and_problems_and_publishes_nothing(project):
    source = project.write("t.csv", "a;b;price;day\n1;x ;1,5;01/02/2027\n1;y;1,5;01/02/2027\n2;y;1,5;01/02/2027\n9\n")
    shown = project.run("inspect", source).stdout.decode()
    for text in ['delimiter = ";"', "float (as in 1.234,5)", "--key a,b", "line 5", "`day_first`", "space at an end"]:
        assert text in shown
    assert not project.store.exists()


def test_accountants_negatives_are_numbers(project):
    assert project.read('k,x\na,"(1,200.50)"\nb,7.25-\nc,3\n')["x"].to_pylist() == [-1200.5, -7.25, 3]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("k,x\na,1\nb,2\nTotal:,3\n", "line 4 looks like a total"),
        ("k,x\n,kg\na,1\nb,2\n", "if it holds units"),
        ("Item,,Size\nk,name,x\na,one,1\nb,two,2\n", "set `skip`"),
    ],
)
def test_a_row_that_may_not_be_data_is_kept_and_pointed_out(project, content, note):
    assert note in project.load("t", content).log
    assert project.rows("sql", "SELECT count(*) FROM t") == [(3,)]


def test_a_one_word_title_above_text_alone_is_pointed_out(project):
    events, pipeline = project.write("e.csv", "Customers,,\nid,name,city\nC-1,Ada,Bonn\n"), project.write("p.toml", "")
    assert "if it is a title, set `skip`" in project.run("enrich", pipeline, events).log
    assert "title" not in project.run("enrich", pipeline, events, "--skip", 1).log
    assert project.rows("enrich", pipeline, events, "--skip", 1) == [("C-1", "Ada", "Bonn")]
