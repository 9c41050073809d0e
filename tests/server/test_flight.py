import json
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.flight as flight
import pytest
from serving import READ, WRITE, bearer, command, eventually, path


def test_tables_are_listed_described_and_read(server):
    [info] = server.client.list_flights(options=bearer(READ))
    assert (info.descriptor.path, info.total_records) == ([b"t"], 2)
    table = server.get("t")
    assert table.to_pydict() == {"k": [1, 2], "v": ["one", "two"]}
    assert server.client.get_schema(path("t"), bearer(READ)).schema == info.schema == table.schema
    assert server.get({"table": "t", "columns": ["V"], "rows": [1, 9]}).to_pydict() == {"v": ["two"]}
    assert server.get({"table": "t", "rows": [0, 0]}).schema == table.schema


def test_tickets_cover_a_table_once_and_keep_its_version(server):
    table = pa.table({"n": np.arange(3_000_000)})
    server.put(command(table="big", key=["n"]), table)
    endpoints = server.client.get_flight_info(path("big"), bearer(READ)).endpoints
    server.put(command(table="big", force=True), pa.table({"n": [7]}))
    assert server.exchange(path("lookup", "big"), {"n": [7]}).to_pydict() == {"n": [7]}, "the key was kept"
    server.project.run("gc", "--all")
    assert len(endpoints) > 1
    assert pa.concat_tables(server.get(endpoint.ticket) for endpoint in endpoints) == table


def test_messages_stay_small_whatever_the_rows_and_encodings(server):
    text = pa.array(["short"] * 10_000 + ["x" * (1 << 20)] * 10)
    lists = pa.array([[n] * 100 for n in range(len(text))])
    server.put(
        path("wide"), pa.table({"text": text.dictionary_encode(), "view": text.cast(pa.string_view()), "lists": lists})
    )
    batches = server.get("wide").to_batches()
    assert max(batch.nbytes for batch in batches) < 3 << 20 and len(batches) < 100
    assert pa.Table.from_batches(batches) == pa.table({"text": text, "view": text, "lists": lists})


def test_an_exchange_answers_each_batch_from_one_snapshot(server):
    writer, reader = server.client.do_exchange(path("pipeline", "p"), bearer(READ))
    with writer:
        writer.begin(pa.schema({"k": pa.int64()}))
        for keys, expected in [([2, 9], ["two", None]), ([-1], []), ([1], ["one"])]:
            writer.write_batch(pa.record_batch({"k": keys}))
            chunk = reader.read_chunk()
            assert (chunk.data["v"].to_pylist(), chunk.app_metadata.to_pybytes()) == (expected, b"end")
            server.project.write("t.csv", "k,v\n1,new\n")
            server.action("refresh")
    assert server.exchange(path("lookup", "t", "v"), {"other": [0], "K": ["01"]}).to_pydict() == {"v": ["new"]}


def test_a_pipeline_that_is_not_row_by_row_sees_every_batch(project, serve):
    server = serve(project.write("total.sql", "SELECT sum(n) AS n FROM events"))
    events = pa.Table.from_batches(pa.table({"n": range(100_000)}).to_batches(1000))
    assert server.exchange(path("pipeline", "total"), events).to_pydict() == {"n": [sum(range(100_000))]}


def test_errors_have_their_grpc_codes(server):
    with pytest.raises(pa.ArrowKeyError, match="did you mean `t`"):
        server.get("tt")
    with pytest.raises(pa.ArrowInvalid, match="not understood"):
        server.get('{"table": "t", "colums": []}')
    with pytest.raises(pa.ArrowInvalid, match="no column `k`|cannot be looked up"):
        server.exchange(path("lookup", "t"), {"k": [True]})
    with pytest.raises(pa.ArrowInvalid, match="not unique"):
        server.put(command(table="d", key=["k"]), pa.table({"k": [1, 1], "v": [1, 2]}))
    with pytest.raises(pa.ArrowInvalid, match="cannot name"):
        server.put(path("../d"), pa.table({"k": [1]}))
    with pytest.raises(pa.ArrowException, match="defined differently"):
        server.put(path("t"), pa.table({"k": [1]}))
    with pytest.raises(pa.ArrowNotImplementedError):
        server.action("nope")


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "time.sleep(3)"], ids=["killed", "cancelled"])
def test_an_upload_that_is_cut_short_publishes_nothing(server, ending):
    script = f"""
import os, sys, time, pyarrow as pa, pyarrow.flight as flight
options = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer {WRITE}")], timeout=1.5)
client = flight.connect(sys.argv[1])
writer, _ = client.do_put(flight.FlightDescriptor.for_path("half"), pa.schema({{"n": pa.int64()}}), options)
writer.write_batch(pa.record_batch({{"n": [1]}}))
time.sleep(0.3)
{ending}
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, server.url])
    eventually(lambda: server.active_requests() == 0 and len(list((server.project.store / "versions").iterdir())) == 1)
    assert list(server.project.versions()) == ["t"]


def test_arrays_are_created_written_read_and_sealed(server, store):
    server.action("create_array", {"array": "a", "shape": [2, 2], "dtype": "<i4"})
    run = pa.table({"offset": [4], "data": [np.array([5, 6], "<i4").tobytes()]})
    server.put(path("array", "a"), run)
    assert store.array("a")[...].tolist() == [[0, 5], [6, 0]]
    assert server.get({"array": "a", "bytes": [8, 12]})["data"].to_pylist() == [b"\6\0\0\0"]
    with pytest.raises(pa.ArrowInvalid, match="outside the array"):
        server.put(path("array", "a"), run.set_column(0, "offset", [[12]]))
    assert server.action("seal_array", {"array": "a"})["sealed"]
    with pytest.raises(pa.ArrowException, match="is sealed"):
        server.put(path("array", "a"), run)


def test_a_reader_that_stalls_holds_only_its_own_place_and_sigterm_waits_for_it(project, serve):
    project.load("big", {"n": np.arange(20_000_000)})
    server = serve("--max-requests", 2)
    first = server.client.do_get(flight.Ticket("big"), bearer(READ))
    assert server.get({"table": "big", "rows": [5, 6]})["n"].to_pylist() == [5]
    second = server.client.do_get(flight.Ticket("big"), bearer(READ))
    assert server.http("/status")[0] == 429
    second.cancel()
    eventually(lambda: server.http("/status")[0] == 200)

    server.process.terminate()
    time.sleep(0.5)
    assert server.process.poll() is None
    assert len(first.read_all()) == 20_000_000
    assert server.process.wait(30) == 0
    assert "draining" in [json.loads(line)["message"] for line in server.log]


def test_a_cell_larger_than_a_usual_message_goes_up_and_comes_back(server):
    table = pa.table({"k": [1, 2], "v": ["x" * (6 << 20), "y" * (3 << 20)]})
    server.put(command(table="u", key=["k"]), table)
    assert server.get("u") == table
    assert server.project.rows("get", "u", 1, "--server", server.url) == [(1, "x" * (6 << 20))]
