"""Views, dictionaries, compression and large values change no result, and cost only what is used."""

import pyarrow as pa
import pyarrow.feather as feather
import pytest
import refmap
from serving import READ, path


@pytest.mark.parametrize(
    "layout", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int16(), pa.string())], ids=str
)
def test_a_join_is_indexed_and_right_in_any_layout_of_its_key(project, layout):
    project.load("t", {"k": [f"k{n}" for n in range(40)], "v": range(0, 120, 3)}, "--key", "k")
    events = pa.table({"id": range(20_003), "k": pa.array(f"k{n % 50}" for n in range(20_003)).cast(layout)})
    feather.write_feather(events.slice(3), project.folder / "e.arrow", chunksize=9001)
    job = [project.write("p.sql", "SELECT id, v FROM events e LEFT JOIN t ON e.k = t.k AND v > 30"), "e.arrow"]
    assert b"FusedLookupExec: 1 lookups" in project.run("explain", *job).stdout
    assert project.rows("enrich", *job) == [(n, n % 50 * 3 if 10 < n % 50 < 40 else None) for n in range(3, 20_003)]


def test_a_few_rows_of_views_leave_without_the_rest_of_their_buffers(project, serve):
    text = pa.array([f"{n:0100}" for n in range(20_000)], pa.string_view())
    table = pa.table({"k": range(20_000), "text": text, "nested": pa.StructArray.from_arrays([text], ["text"])})
    feather.write_feather(table, project.folder / "t.arrow", compression="uncompressed")
    project.run("load", "t", "t.arrow", "--key", "k")
    server = serve(project.write("p.toml", "stage = [{ filter = 'k < 3' }]"))
    for result in [
        project.table("sql", "SELECT * FROM t WHERE k < 3"),
        project.table("sql", "SELECT k, arrow_cast(text, 'Utf8View') AS text, nested FROM t ORDER BY text LIMIT 3"),
        server.exchange(path("lookup", "t", "k", "text", "nested"), {"k": [0, 1, 2]}),
        server.exchange(path("pipeline", "p"), table),
    ]:
        assert result.to_pylist() == table[:3].to_pylist()
        assert result.get_total_buffer_size() < 4096
    project.run("enrich", "p.toml", "t.arrow", "--out", "out", "--format", "arrow")
    assert (project.folder / "out/t.arrow").stat().st_size < 4096


def test_a_compressed_source_of_many_batches_is_read_in_place_once_loaded(project, store):
    table = pa.table({"k": range(10_000), "price": pa.array(range(10_000), pa.decimal128(12, 2))})
    feather.write_feather(table, project.folder / "t.arrow", compression="lz4", chunksize=50)
    loaded = store.load("t", project.folder / "t.arrow", key="k")
    [prices] = loaded.to_arrow()["price"].chunks
    with open("/proc/self/maps") as maps:
        [mapped] = [line.split()[0].split("-") for line in maps if str(loaded.path) in line]
    address = prices.buffers()[1].address
    assert int(mapped[0], 16) <= address < int(mapped[1], 16) and address % 64 == 0
    assert loaded.lookup([9999]) == table[9999:]


def test_a_mapped_table_is_not_charged_to_a_querys_memory_and_a_hash_table_is(project, serve):
    rows = pa.array(range(2_000_000))
    project.load("t", {"k": rows, "v": rows, "w": rows}, "--key", "k")
    remote = refmap.connect(serve("--query-memory", "16MiB").url, READ)
    for query in [
        "SELECT w FROM range(10) JOIN t ON value = k ORDER BY v DESC",
        "SELECT w FROM t WHERE v < 10 ORDER BY v DESC",
        "SELECT b.w FROM (SELECT * FROM t LIMIT 10) a JOIN t b ON a.v = b.v ORDER BY a.w DESC",
    ]:
        assert remote.sql(query)["w"].to_pylist() == list(range(9, -1, -1)), query
    with pytest.raises(refmap.LimitError, match="more memory"):
        remote.sql("SELECT max(a.w + b.w) FROM t a JOIN t b ON a.v = b.v")


def test_a_hash_join_cuts_its_batches_to_a_long_value_that_many_events_match(project):
    project.load("big", {"k": [1], "j": [1], "v": ["x" * 300_000]}, "--key", "k")
    query = "SELECT max(octet_length(v) + events.k), count(*) FROM events LEFT JOIN big ON events.k = big.j"
    events = project.write("e.parquet", {"k": [1] * 8192})
    assert project.rows("enrich", project.write("p.sql", query), events) == [(300_001, 8192)]


def test_a_fan_out_cuts_its_batches_to_a_long_value_that_it_repeats(project):
    project.load("many", {"k": [1] * 8192, "v": range(8192)}, "--key", "k", "--duplicates", "all")
    stages = "stage = [{ lookup = 'many', many = 'rows' }, { derive = 'octet_length(note) + v AS note' }]"
    events = project.write("e.parquet", {"k": [1], "note": ["x" * 300_000]})
    assert project.rows("enrich", project.write("p.toml", stages), events) == [(1, 300_000 + v, v) for v in range(8192)]


def test_a_fan_out_keeps_runs_of_every_length_in_order(project, store):
    lengths = [*range(20), 8191, 20_000]
    rows = [(key, turn) for turn in range(max(lengths)) for key, length in enumerate(lengths) if turn < length]
    store.load("many", {"k": [key for key, _ in rows], "v": [turn for _, turn in rows]}, key="k", duplicates="all")
    pipeline = store.pipeline(project.write("p.toml", "stage = [{ lookup = 'many', many = 'rows' }]"))
    keys = [*range(len(lengths))] * 2 + [key % 20 for key in range(3000)]
    expected = [(key, turn) for key in keys for turn in range(lengths[key]) or [None]]
    assert list(zip(*pipeline({"k": keys}).to_pydict().values(), strict=True)) == expected
