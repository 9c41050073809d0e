import datetime as dt
import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import refmap

ROWS = {"id": ["a", "b", "c"], "n": [9007199254740995, 2, None]}


@pytest.fixture
def table(store):
    return store.load("t", ROWS, key="id")


SOURCES = {
    "pandas": lambda: pd.DataFrame({"id": ROWS["id"], "n": pd.array(ROWS["n"])}),
    "pandas index": lambda: pd.DataFrame({"id": ROWS["id"], "n": pd.array(ROWS["n"])}).set_index("id"),
    "polars": lambda: pl.DataFrame(ROWS),
    "lazy polars": lambda: pl.LazyFrame(ROWS),
    "duckdb": lambda: duckdb.from_arrow(pa.table(ROWS)),
    "generator": lambda: pa.RecordBatchReader.from_batches(pa.table(ROWS).schema, iter(pa.table(ROWS).to_batches(1))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_any_frame_or_stream_loads(store, source):
    assert store.load("t", SOURCES[source](), key="id").to_arrow() == pa.table(ROWS)


def test_files_load_with_settings_and_the_command_sees_them(store, project):
    path = project.write("t.csv", "Title\nzip;town\n501;A\n502;B\n")
    with pytest.warns(UserWarning, match="above the header"):
        first = store.load("t", path, key="zip", types={"zip": "text"})
    assert store.load("t", [path], key="zip", types={"zip": "text"}).version == first.version
    assert project.rows("get", "t", "501") == [("501", "A")]
    assert store.sql("SELECT town FROM t WHERE zip = $zip", {"zip": "502"}).to_pydict() == {"town": ["B"]}


def test_other_libraries_read_a_table_in_place(store):
    table = store.load("t", {"n": np.arange(1_000_000)})
    address = table.to_arrow()["n"].chunk(0).buffers()[1].address
    with open("/proc/self/maps") as maps:
        [mapped] = [line.split()[0].split("-") for line in maps if str(table.path) in line]
    assert int(mapped[0], 16) <= address < int(mapped[1], 16)
    assert pa.table(table)["n"].chunk(0).buffers()[1].address == address
    assert pl.DataFrame(table)["n"].to_numpy().ctypes.data == address
    assert pa.chunked_array(table.to_pandas()["n"]).chunk(0).buffers()[1].address == address
    assert duckdb.sql('SELECT max(n) FROM "table"').fetchall() == [(999_999,)]


KEYS = ["b", "x", None, "a"]


@pytest.mark.parametrize(
    "keys",
    [
        KEYS,
        np.array(KEYS),
        pd.Series(KEYS),
        pd.Index(KEYS),
        pd.Categorical(KEYS),
        pl.Series(KEYS),
        pa.chunked_array([KEYS[:1], KEYS[1:]]),
    ],
    ids=lambda keys: type(keys).__module__ + type(keys).__name__,
)
def test_lookup_gives_a_row_for_each_key_of_any_container(table, keys):
    assert table.lookup(keys, columns=["n"]) == pa.table({"n": [2, None, None, 9007199254740995]})


def test_lookup_by_composite_key_never_swaps_the_parts(store):
    table = store.load("t", {"a": [1, 2], "b": [2, 1], "v": ["12", "21"]}, key=["a", "b"])
    swapped = {"b": [2, 9], "other": [0, 0], "A": [1, 9]}
    for keys in [
        [(1, 2), None],
        np.array([[1, 2], [9, 9]]),
        swapped,
        pd.DataFrame(swapped),
        pl.DataFrame(swapped),
        pa.table(swapped),
    ]:
        assert table.lookup(keys, "v")["v"].to_pylist() == ["12", None]
    assert table[2, 1]["v"] == "21"
    with pytest.raises(refmap.KeyTypeError):
        table.lookup({"b": [2], "x": [1]})
    assert table.lookup([]).schema.names == ["a", "b", "v"]


def test_a_table_acts_as_a_dict(store):
    row = {
        "k": 2**64 - 1, "text": "é", "raw": b"\0", "flag": True, "ratio": 0.5, "nothing": None, "list": [1],
        "day": dt.date(2027, 1, 2), "at": dt.datetime(2027, 1, 2, 3), "zoned": dt.datetime(2027, 1, 2, tzinfo=dt.UTC),
        "price": Decimal("2.50"),
    }  # fmt: skip
    columns = pa.Table.from_pylist([{**row, "k": 0}]).set_column(0, "k", pa.array([row["k"]], pa.uint64()))
    for key in ["k", "text", "raw", "flag", "day", "at", "zoned", "price"]:
        table = store.load("t", columns, key=key)
        assert table[row[key]] == table.get(row[key]) == row
        assert (len(table), list(table), row[key] in table, None in table) == (1, [row[key]], True, False)
    table = store.load("t", {"k": [5]}, key="k", force=True)
    assert [key in table for key in (np.int8(5), 5.0, "05", 5.5, 2**64 + 5, float("nan"))] == [True] * 3 + [False] * 3
    assert table.get(6, "none") == "none"
    with pytest.raises(KeyError):
        table[6]


def look_up(table):
    return table["b"]["n"], table.lookup(["b"])["n"].to_pylist()


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_pickled_table_keeps_its_version_in_workers(store, table, method):
    assert len(pickle.dumps(table)) < 400
    store.load("t", {"id": ["b"], "n": [-1]}, key="id", force=True)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(look_up, [table] * 4) == [(2, [2])] * 4
    assert store.gc(all=True) == 0, "a child's exit releases nothing of its parent's"


def test_buffers_outlive_their_table_and_a_stale_handle_is_an_error(store, table):
    column, pickled = table.to_arrow()["id"], pickle.dumps(table)
    table.close()
    store.load("t", {"id": ["new"]}, key="id", force=True)
    store.drop("t")
    gc.collect()
    assert store.gc(all=True) > 0
    assert column.to_pylist() == ROWS["id"]
    with pytest.raises(refmap.GoneError):
        pickle.loads(pickled)
    with pytest.raises(ValueError, match="closed"):
        table["a"]


def test_a_reader_without_refmap_survives_a_refresh_and_gc(store, table):
    script = """
import pyarrow as pa, sys
table = pa.ipc.open_file(pa.memory_map(sys.argv[1])).read_all()
print(flush=True)
input()
print(table["id"][2])
"""
    command = [sys.executable, "-c", script, store.path / "current/t.arrow"]
    reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    reader.stdout.readline()
    table.close()
    store.load("t", {"id": ["new"]}, key="id", force=True)
    assert store.gc(all=True) > 0
    assert reader.communicate(b"\n")[0] == b"c\n"


def test_opening_a_table_many_times_maps_it_once(store, table):
    handles = [store.table("t") for _ in range(2000)]
    with open("/proc/self/maps") as maps:
        assert maps.read().count(str(handles[-1].path)) == 1


def test_errors_have_their_own_classes_and_reprs_escape_data(store, table):
    with pytest.raises(refmap.TableNotFoundError, match="did you mean `t`"):
        store.table("tt")
    with pytest.raises(refmap.NotFoundError, match="did you mean `id`"):
        table.lookup(["a"], ["idd"])
    with pytest.raises(refmap.KeyTypeError, match="CAST"):
        table.lookup([1])
    with pytest.raises(refmap.DataError, match="row 1 and.* row 2"):
        store.load("d", {"k": [1, 1], "v": [1, 2]}, key="k")
    with pytest.raises(TypeError, match="no setting `kye`"):
        store.load("d", ROWS, kye="id")
    assert "3 rows, key id" in repr(table)
    assert "<script" not in store.load("h", {"<script>": ["<script>"]})._repr_html_()


def test_times_as_keys_keep_every_digit(store):
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 12 * 3600 * 10**9], unit="ns")
    table = store.load("t", {"k": list(moments), "v": [0, 1, 2]}, key="k")
    assert [table[key]["v"] for key in table] == [0, 1, 2]
    assert table.lookup([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12), pd.NaT])["v"].to_pylist() == [0, 2, None]
    assert table[np.datetime64("2024-01-01T12")]["v"] == 2
    for keys in [[dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)], pd.Series([pd.Period("2024")])]:
        with pytest.raises(refmap.KeyTypeError):
            table.lookup(keys)


def test_parameters_keep_their_types(store, project):
    values = [
        Decimal("10.50"),
        b"\0",
        2**64 + 1,
        None,
        dt.date(2027, 1, 2),
        dt.datetime(2027, 1, 2, tzinfo=dt.UTC),
        float("inf"),
    ]
    for value in values:
        assert store.sql("SELECT $x AS x", {"x": value})["x"].to_pylist() == [value]
    pipeline = store.pipeline(
        project.write("p.sql", "SELECT * FROM events WHERE $low < $high"), params={"low": 9, "high": 10}
    )
    assert len(pipeline(ROWS)) == 3
    with pytest.raises(TypeError, match="one number"):
        store.sql("SELECT 1 IN ($x)", {"x": {1}})


def test_a_lookup_starts_no_thread_opens_no_socket_and_copies_no_column(store, project):
    store.load("t", {"k": np.arange(4_000_000), "v": np.arange(4_000_000)}, key="k")
    script = """
import psutil, pyarrow as pa, refmap
process, keys = psutil.Process(), pa.array([7])
def used():
    memory = process.memory_info()
    return process.num_threads(), memory.rss - memory.shared
threads, private = used()
table = refmap.open().table("t")
assert table[7]["v"] == table.lookup(keys)["v"][0].as_py() == 7
assert used()[0] == threads and used()[1] < private + (16 << 20), (threads, private, used())
assert not process.net_connections()
"""
    subprocess.run([sys.executable, "-c", script], env=project.env, check=True)


def test_attaching_more_often_than_a_process_may_map_files_shares_one_mapping(store, table):
    attached = [store.table("t") for _ in range(70_000)]
    assert attached[-1]["b"]["n"] == 2
    assert sum(table.version in mapping.path for mapping in psutil.Process().memory_maps(grouped=False)) == 2


@pytest.mark.parametrize("terms", [100, 200, 490])
def test_a_deep_query_finds_room_on_any_thread(store, terms):
    query = f"SELECT {'+'.join('n' * terms)} AS x FROM t WHERE k = 1"
    store.load("t", {"k": [1], "n": [1]}, key="k")
    usual = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as small:
            assert small.submit(store.sql, query).result() == store.sql(query) == pa.table({"x": [terms]})
    finally:
        threading.stack_size(usual)
