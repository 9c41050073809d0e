import datetime as dt
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

CLEAN = "id,name,price\n1,Café,2.5\n2,Tea,\n"
EXPECTED = {"id": [1, 2], "name": ["Café", "Tea"], "price": [2.5, None]}
ROWS = pa.table(EXPECTED).to_pylist()
# More than a sample, and more than one piece.
MANY = 1_500_000

SPELLINGS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "all quoted": '"id","name","price"\n"1","Café","2.5"\n"2","Tea",""\n',
    "empty rows": "\n" + CLEAN.replace("\n2", "\n\n,,\n  \n2") + "\n\n",
    "title": "Price list\n\n" + CLEAN,
    "padded title": "Price list,,\n,,\n" + CLEAN,
    "comments": "# exported, today\n# by a tool\n" + CLEAN,
    "padded header": CLEAN.replace("id,name", " id , name "),
    "space after separator": CLEAN.replace(",", ", ").replace("Tea", '"Tea"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "null word": CLEAN.replace("Tea,", "Tea,N/A"),
    "gzip members": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "json lines": "\n".join(map(json.dumps, ROWS)),
    "json array": json.dumps(ROWS),
    "pretty json array": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "pretty json objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_reads_the_same_however_it_was_saved(project, spelling):
    assert project.read(SPELLINGS[spelling], name="data").to_pydict() == EXPECTED


@pytest.mark.parametrize("kind", ["parquet", "feather", "stream", "csv"])
def test_each_format_reads_from_standard_input(project, kind):
    table, sink = pa.table(EXPECTED), pa.BufferOutputStream()
    if kind == "stream":
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    elif kind == "csv":
        sink.write(CLEAN.encode())
    else:
        (pq.write_table if kind == "parquet" else feather.write_feather)(table, sink)
    data = sink.getvalue().to_pybytes()
    assert project.table("enrich", project.write("p.toml", ""), "-", stdin=data).to_pydict() == EXPECTED
    project.run("load", "t", "-", "--key", "id", stdin=data)
    assert project.rows("get", "t", "2") == [(2, "Tea", None)]
    assert not list((project.store / "scratch").iterdir())


def test_codes_and_null_words_stay_text(project):
    project.load("t", "k,v\n00501,a\n501,b\n+501,c\nNA,d\nnull,e\n0E8,f\n,g\n", "--key", "k")
    for key, value in zip(["00501", "501", "+501", "NA", "null", "0E8"], "abcdef", strict=True):
        assert project.rows("get", "t", key) == [(key, value)]
    assert project.rows("sql", "SELECT v FROM t WHERE k IS NULL") == [("g",)]


def test_a_key_of_decimals_is_text_and_other_decimals_are_floats(project):
    project.load("t", "code,dose\n250.10,1E5\n250.1,0.5\n", "--key", "code")
    assert project.rows("sql", "SELECT * FROM t") == [("250.10", 1e5), ("250.1", 0.5)]


def test_a_point_that_may_separate_thousands_is_not_taken_for_a_decimal_point(project):
    assert project.read("qty;rate\n1.200;1\n3;0.5\n")["qty"].to_pylist() == [1.2, 3]
    assert project.read("qty;rate\n1.200;1\n3;0,5\n")["qty"].to_pylist() == [1200, 3]
    assert "--decimal" in project.fails("load", "t", project.write("t.csv", "qty;rate\n1.200;1\n3;5\n"))


def test_long_integers_never_pass_through_a_float(project):
    lines = (
        '{"a": 18446744073709551613, "b": 1234567890123456789012, "c": 9007199254740993}\n{"a": 1, "b": 2, "c": 0.5}'
    )
    assert project.read(lines, name="d.jsonl").to_pydict() == {
        "a": [18446744073709551613, 1],
        "b": ["1234567890123456789012", "2"],
        "c": ["9007199254740993", "0.5"],
    }


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [("3", "3.6", pa.float64()), ("3", "042", pa.string()), ("", "7", pa.int64()), ("1E5", "0.5", pa.float64())],
)
def test_a_late_value_widens_the_type_just_as_an_early_one_does(project, usual, odd, expected):
    project.write("p.toml", "")
    for name, lines in [("late", [f"1,{usual}\n" * MANY, f"2,{odd}\n"]), ("early", [f"2,{odd}\n", f"1,{usual}\n"])]:
        project.write(f"{name}/a.csv", f"k,q\n1,{usual}\n")
        project.write(f"{name}/b.csv", "k,q\n" + "".join(lines))
        project.run("enrich", "p.toml", name, "--out", f"out-{name}")
        assert {pq.read_schema(path).field("q").type for path in project.folder.glob(f"out-{name}/*.parquet")} == {
            expected
        }
    project.run("load", "t", "late")
    odd_row = project.rows("sql", "SELECT * FROM t WHERE k = 2")
    assert odd_row == project.rows("enrich", project.write("p.sql", "SELECT * FROM events WHERE k = 2"), "late")
    assert odd_row == project.rows("enrich", "p.sql", "early")


def test_a_stage_can_use_a_column_that_only_late_rows_fill(project):
    project.write("e.jsonl", '{"q": null}\n' * 200_000 + '{"q": 4, "late": {"x": [1.5]}}\n')
    project.write("p.toml", '[[stage]]\nderive = "q * late.x[1] AS r"\n[[stage]]\nfilter = "r > 0"')
    project.run("enrich", "p.toml", "e.jsonl", "--out", "out")
    assert pq.read_table(project.folder / "out").to_pylist() == [{"q": 4, "late": {"x": [1.5]}, "r": 6.0}]


def test_json_keeps_strings_nesting_and_escapes(project):
    rows = [{"s": "42", "o": {"a": [1, 2], "b": 'q"\n☃'}, "m": 1}, {"s": "7", "o": None, "m": [1]}]
    assert project.read(json.dumps(rows), name="d.json").to_pylist() == [{**rows[0], "m": "1"}, {**rows[1], "m": "[1]"}]


@pytest.mark.parametrize("threads", [1, 4])
def test_pieces_are_never_cut_inside_a_record(project, threads):
    project.write("e.csv", "k,v\n" + '7,"x\n8,""y"""\n' * MANY)
    project.write("e.json", json.dumps([{"k": 7, "v": 'x\n8,"y"'}, {"k": 7, "v": "}],\\"}] * 300_000))
    project.write("p.sql", "SELECT k, v, count(*) FROM events GROUP BY k, v ORDER BY v")
    assert project.rows("enrich", "p.sql", "e.csv", "--threads", threads) == [(7, 'x\n8,"y"', MANY)]
    assert [row[2] for row in project.rows("enrich", "p.sql", "e.json", "--threads", threads)] == [300_000, 300_000]


def test_columns_bind_by_name_across_files(project):
    files = ["src,dst\n10,20\n", "DST,src\n20,10\n", "src,dst,hop\n10,20,1\n", "src,dst\n", ""]
    for number, content in enumerate(files):
        project.write(f"in/{number}.csv", content)
    project.write("in/5.parquet", {"dst": pa.array([20], pa.int8()), "src": [10]})
    log = project.run("enrich", project.write("p.toml", ""), "in", "--out", "out").log
    assert "in/0.csv has no column `hop`" in log
    assert pq.read_table(project.folder / "out").to_pydict() == {
        "src": [10] * 4,
        "dst": [20] * 4,
        "hop": [None, None, 1, None],
    }
    assert len({pq.read_schema(path) for path in project.folder.glob("out/*.parquet")}) == 1
    project.write("p.toml", '[[stage]]\nfilter = "hop > 0"')
    assert "in/0.csv has no column `hop`" in project.fails("enrich", "p.toml", "in")


def test_files_that_disagree_on_a_type_are_named(project):
    project.write("in/a.parquet", {"k": [7]})
    project.write("in/b.parquet", {"k": ["07"]})
    assert "`k` is integer in in/a.parquet but text in in/b.parquet" in project.fails("load", "t", "in")
    project.run("load", "t", "in", "--types", "k=text")
    assert project.rows("sql", "SELECT k FROM t") == [("7",), ("07",)]


def test_dictionaries_that_differ_between_files_are_indexed_by_value(project):
    for name in "ab":
        labels = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), [f"{name}{n}" for n in range(100)])
        project.write(f"in/{name}.parquet", {"k": labels, "n": range(100)})
    project.run("load", "t", "in", "--key", "k")
    assert project.rows("get", "t", "b99") == [("b99", 99)]


def test_the_year_9999_survives_int96(project):
    end = dt.datetime(9999, 12, 31, 23, 59, 59)
    project.write("t.parquet", {"t": [end]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert project.rows("enrich", project.write("p.toml", ""), "t.parquet") == [(end,)]


def test_declared_settings_override_guesses(project):
    text = "007;-;31/01/2027;2.50;2027-07-01 12:00:00;é\n".encode("cp1252")
    options = ["--no-header", "--columns", "n,gap,day,price,at,word", "--nulls", "-", "--encoding", "windows-1252"]
    types = "n=integer,price=decimal(6,2),at=timestamp(Europe/Paris)"
    [row] = project.read(text, *options, "--date-format", "%d/%m/%Y", "--types", types).to_pylist()
    assert list(row.values()) == [
        7,
        None,
        dt.date(2027, 1, 31),
        Decimal("2.5"),
        dt.datetime(2027, 7, 1, 10, tzinfo=dt.UTC),
        "é",
    ]
    assert project.read(CLEAN, "--columns", "price,ID").column_names == ["price", "id"]


def test_a_data_row_is_never_taken_for_a_title(project):
    assert project.read("tag\nred\np;q\n").to_pydict() == {"tag": ["red", "p;q"]}
    assert project.read("tag\nred\np;q\nr;s\n").num_rows == 3
    assert project.read("name,\nann,x\nbob,y\n").to_pydict() == {"name": ["ann", "bob"], "column2": ["x", "y"]}
    assert project.read("Country list\ncode;name\nNA;Namibia\n").column_names == ["code", "name"]
    assert "has 2 fields" in project.fails("load", "t", project.write("t.csv", "full name\nSmith, J\nDoe, J\n"))
    assert project.read(",a\n0,x\n1,y\n").to_pydict() == {"column1": [0, 1], "a": ["x", "y"]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n\n3\n", [], 'bad, line 4: the row "3" has 1 fields'),
        ('a,b\n"x\ny",2\n1,2,3\n', [], "bad, line 4: the row"),
        ('a,b\n1,"open\n2,x\n', [], "bad, line 2: the quote before"),
        ('a,b\n1,"open\n2,"x"\n', [], "bad, line 2: the quoted field"),
        ("a,b\n1,2\n3,Zürich\n".encode("cp1252"), [], "bad, line 3: the text after"),
        ("k,v,v\n1,2,3\n", [], "two columns are named `v`"),
        ("a\n1\n1.5\n", ["--types", "a=integer"], 'bad, line 3: the value "1.5" in column `a`'),
        ("a\n2.504\n", ["--types", "a=decimal(5,2)"], 'the value "2.504"'),
        ({"a": [1.0, 1.5]}, ["--types", "a=integer"], 'bad, row 2: the value "1.5"'),
        ("amount\n1\n", ["--types", "amuont=text"], "did you mean `amount`?"),
        ('{"a": 1}\n{"a": }\n', [], "bad, line 2: this is not valid JSON"),
        ('[{"a": 1}, {"a": 2}', [], "never closed"),
        (gzip.compress(CLEAN.encode())[:-12], [], "cannot read bad"),
        (b"PAR1 and then nothing", [], "cannot read bad"),
        (b"ARROW1\0\0 and then nothing", [], "cannot read bad"),
        ("", [], "it is empty"),
    ],
)
def test_bad_input_is_named_and_publishes_nothing(project, content, options, message):
    project.write("bad", content)
    assert message in project.fails("load", "t", "bad", *options)
    assert project.versions() == {}


def test_each_file_is_read_once_and_side_folders_are_not(project):
    for name in ["in/day/a.csv", "in/_temporary/a.csv"]:
        project.write(name, "n,m\n1,2\n,\n")
    log = project.run("load", "t", "in/*/*.csv", "in/day/../day/a.csv").log
    assert "(1 row," in log and "passed over 1 row(s)" in log


def test_old_int96_timestamps_keep_their_nanoseconds(project):
    table = pa.table({"at": pa.array([1_798_880_400_123_456_789, None], pa.timestamp("ns"))})
    events = project.write("e.parquet", table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert project.table("enrich", project.write("p.toml", ""), events) == table


def test_codes_pass_through_events_and_a_declared_type_sees_the_text_as_written(project):
    table = project.read("acct,version,n\n0007,1.10,1e3\n8,2.0,5\n", "--types", "version=text,n=text")
    assert table.to_pydict() == {"acct": ["0007", "8"], "version": ["1.10", "2.0"], "n": ["1e3", "5"]}


@pytest.mark.parametrize(
    ("odd", "expected"),
    [('{"q":3.6}', {"q": 3.6}), ('{"q":"042"}', {"q": "042"}), ('{"q":4,"late":1}', {"q": 4, "late": 1})],
)
def test_an_odd_json_row_reads_the_same_first_or_last(project, odd, expected):
    usual, odd = '{"q":3}\n' * 200_000, odd + "\n"
    for name, content, position in [("first", odd + usual, 0), ("last", usual + odd, 200_000)]:
        project.load(name, content, suffix="jsonl")
        project.run("enrich", project.write("p.toml", ""), f"{name}.jsonl", "--out", name)
        for table in [project.table("sql", f'SELECT * FROM "{name}"'), pq.read_table(project.folder / name)]:
            assert table.slice(position, 1).to_pylist() == [expected]


def test_null_words_in_text_survive_csv_output_and_are_null_only_on_request(project):
    content, words = 'cc,v\nNA,1\nnull,2\nNone,3\nNaN,4\n"",5\n,6\n', ["NA", "null", "None", "NaN"]
    project.load("t", content, "--key", "cc")
    project.load("again", project.run("sql", "SELECT * FROM t").stdout, "--key", "cc")
    assert project.table("sql", "SELECT cc FROM again")["cc"].to_pylist() == [*words, None, None]
    assert [project.rows("get", "again", word)[0][1] for word in words] == [1, 2, 3, 4]
    assert project.read(content, "--nulls", "NA")["cc"].to_pylist() == [None, *words[1:], None, None]


@pytest.mark.parametrize(
    "content", ["k,v,v\n1,2,3\n", pa.table([[1], [2], [3]], names=["k", "v", "v"])], ids=["csv", "parquet"]
)
def test_two_columns_of_one_name_are_refused_and_a_rename_is_offered(project, content):
    log = project.fails("load", "t", project.write("t", content))
    assert "two columns are named `v`" in log and "rename one" in log
