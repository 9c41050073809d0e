import multiprocessing
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import refmap
from serving import READ, WRITE, eventually


@pytest.fixture
def remote(server):
    return refmap.connect(server.url, token=WRITE)


def test_a_remote_store_has_the_verbs_of_a_local_one(remote):
    table = remote.load("u", pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "v": [0.5, None]}), key=["a", "b"])
    remote.load("u", {"a": [9], "b": ["z"]}, force=True)
    assert (remote.tables(), len(table), table.key) == (["t", "u"], 2, ("a", "b"))
    assert (table[1, "x"]["v"], (9, "z") in table, list(table)) == (0.5, False, [(1, "x"), (2, "y")])
    assert table.lookup([(2, "y"), (3, "y")], "a").to_pydict() == {"a": [2, None]}
    assert remote.sql("SELECT b FROM u WHERE a = $a", {"a": 9}).to_pydict() == {"b": ["z"]}
    assert "<td>x</td>" in table._repr_html_()
    remote.drop("u")
    with pytest.raises(refmap.TableNotFoundError):
        remote.table("u")


def test_single_keys_share_an_exchange_that_the_server_ends(server, remote):
    def exchanges():
        lines = server.http("/metrics")[1].splitlines()
        return [line for line in lines if line.startswith("refmap_requests_total") and "DoExchange" in line]

    table = remote.table("t")
    assert [table.get(key % 3) for key in range(300)] == [None, {"k": 1, "v": "one"}, {"k": 2, "v": "two"}] * 100
    eventually(lambda: server.active_requests() == 0)
    [counted] = exchanges()
    assert int(counted.split()[-1]) < 30 and "Ok" in counted
    assert table[2]["v"] == "two"


def test_single_keys_keep_their_own_answers_across_threads_types_and_failures(remote):
    table, other = remote.table("t"), remote.load("u", {"k": [1], "v": [[1.5]]}, key="k")

    def ask(number):
        with pytest.raises(refmap.KeyTypeError):
            table[1, 2]
        return table[number % 2 + 1]["v"], table["2"]["v"], other[1]["v"], table.get(None)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(200))) == [(v, "two", [1.5], None) for v in ["one", "two"] * 100]


def test_single_keys_leave_places_for_other_clients(project, serve):
    project.load("t", "k\n1\n", "--key", "k")
    server = serve("--max-requests", 4)
    tables = [refmap.connect(server.url, token=READ).table("t") for _ in range(10)]
    assert [table[1] for table in tables * 2] == [{"k": 1}] * 20


@pytest.mark.parametrize("ask", [lambda table: table[1]["v"], lambda table: table.lookup([1])["v"][0].as_py()])
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_first_call_after_a_server_restarts_succeeds(server, serve, remote, ask, stop):
    table = remote.table("t")
    assert ask(table) == "one"
    getattr(server.process, stop)()
    server.process.wait()
    serve(port=server.port)
    assert ask(table) == "one"


def test_a_large_frame_keeps_its_order_and_labels(remote):
    frame = pd.DataFrame({"k": np.arange(3_000_000) % 4 - 1}).set_axis(np.arange(3_000_000)[::-1])
    result = remote.pipeline("p")(frame)
    assert result.index.equals(frame.index[frame.k >= 0])
    assert (result["v"][result.k == 2] == "two").all()


def test_a_source_that_fails_midway_publishes_nothing(remote):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise RuntimeError("the source broke")

    with pytest.raises(refmap.DataError, match="the source broke"):
        remote.load("half", pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches()))
    assert remote.tables() == ["t"]


@pytest.mark.parametrize(
    "index",
    [
        ...,
        1,
        slice(1, 3),
        (slice(None), 2),
        (-1, -1),
        ([2, 0], [1, 1]),
        slice(None, None, -2),
        np.eye(4, dtype=bool),
        slice(2, 2),
    ],
    ids=str,
)
def test_a_remote_array_is_indexed_as_numpy_does(remote, store, index):
    expected, array = np.zeros((4, 4), "int32"), remote.create_array("a", (4, 4), "int32")
    array[index] = expected[index] = np.arange(1, np.size(expected[index]) + 1).reshape(np.shape(expected[index]))
    np.testing.assert_array_equal(remote.array("a")[index], expected[index])
    np.testing.assert_array_equal(array.seal(), expected)
    np.testing.assert_array_equal(store.array("a").view(), expected)


def test_a_block_larger_than_a_message(remote):
    block = np.arange(3_000_000.0).reshape(3, -1)
    array = remote.create_array("a", block.shape)
    array[:] = block
    np.testing.assert_array_equal(array[1:], block[1:])


inherited = None


def look_up(table):
    return table[1]["v"], inherited[2]["v"]


def test_a_connection_survives_a_fork_in_both_processes(remote):
    global inherited
    inherited = remote.table("t")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(look_up, [inherited] * 4) == [("one", "two")] * 4
    assert inherited[1]["v"] == "one"


def test_the_command_asks_a_server_and_never_repeats_a_token(server, project):
    url = server.url.replace("//", f"//user:{READ}@")
    project.env |= {"REFMAP_TOKEN": "", "REFMAP_WRITE_TOKEN": "", "REFMAP_STORE": str(project.folder / "elsewhere")}
    assert project.csv("sql", "SELECT v FROM t WHERE k = 2", "--server", url) == [["v"], ["two"]]
    assert 'has k = "7"' in project.fails("get", "t", 7, "--server", url)
    assert "token is missing" in project.fails("status", "--server", server.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = project.fails("status", "--server", f"grpc://user:{READ}@127.0.0.1:{closed.getsockname()[1]}")
    assert "refused" in message and READ not in message
