import gc
import json
import multiprocessing
import os
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import refmap

FORK = multiprocessing.get_context("fork")
GRID = np.arange(24).reshape(4, 6)
PLAIN = [
    GRID, GRID.T, GRID[::-2], GRID.astype(">i4"), GRID > 5, GRID.astype("M8[s]"), GRID.astype("U3"), GRID * 1j,
    np.array(7), np.empty((0, 3)), np.array([(1, [2.5, 3])], dtype=[("a", "i1"), ("b", "f4", 2)]),
]  # fmt: skip


def scratch(store):
    return list((store.path / "scratch").iterdir())


def holding(make):
    """A child that keeps what `make` returns until it is killed."""
    ready = FORK.Event()
    child = FORK.Process(target=lambda: (make(), ready.set(), signal.pause()), daemon=True)
    child.start()
    assert ready.wait(30)
    return child


@pytest.mark.parametrize("array", PLAIN, ids=lambda array: f"{array.dtype}{array.shape}")
def test_any_plain_array_is_prepared_and_stored_with_its_values(store, array):
    with store.prepare(array) as handle:
        shared = handle.get()
    np.testing.assert_array_equal(shared, array)
    assert shared.size == 0 or not shared.flags.writeable

    created = store.create_array("a", array.shape, array.dtype)
    np.testing.assert_array_equal(created[...], np.zeros_like(array))
    store.array("a")[...] = array
    np.testing.assert_array_equal(created.seal(), array)


def total(handle):
    value = handle.get()
    assert not value["grid"].flags.owndata
    return int(value["grid"].sum()), value["arrow"]["n"].to_pylist(), value["pandas"]["s"][0], value["polars"]["n"][0]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_prepared_object_reaches_workers_and_is_freed_with_its_block(store, method):
    value = {
        "grid": GRID,
        "arrow": pa.table({"n": [1]}),
        "pandas": pd.DataFrame({"s": ["x"]}),
        "polars": pl.DataFrame({"n": [3]}),
    }
    with store.prepare(value) as handle:
        assert len(pickle.dumps(handle)) < 300
        with multiprocessing.get_context(method).Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(total, [handle] * 3) == [(276, [1], "x", 3)] * 3
        piece = handle.get()["grid"][2:]
    gc.collect()
    assert (scratch(store), piece[0, 0]) == ([], 12)
    with pytest.raises(refmap.GoneError):
        handle.get()


def test_a_forked_child_frees_nothing_and_a_dead_owner_leaks_nothing(store):
    with store.prepare(GRID) as handle:
        child = FORK.Process(target=handle.close)
        child.start()
        child.join()
        assert handle.get()[1, 0] == 6
    owner = holding(lambda: store.prepare(GRID))
    assert len(scratch(refmap.open(store.path))) == 1
    owner.kill()
    owner.join()
    assert scratch(refmap.open(store.path)) == []


def write_every_fourth(array, start):
    for _ in range(200):
        array[start::4] = True
        array[[start, start + 4]] = [True, False]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_interleaved_writers_lose_nothing_and_idle_ones_do_not_block_a_seal(store, method):
    array = store.create_array("flags", 4001, bool)
    array[0] = False
    with multiprocessing.get_context(method).Pool(3) as pool:
        pool.starmap(write_every_fourth, [(array, start) for start in range(3)])
        sealed = array.seal(timeout=0)
        with pytest.raises(refmap.SealedError):
            pool.apply(write_every_fourth, (array, 3))
    np.testing.assert_array_equal(sealed, [n % 4 != 3 and n not in (4, 5, 6) for n in range(4001)])
    with pytest.raises(ValueError):
        sealed.flags.writeable = True
    assert not array.view().flags.writeable


def test_seal_waits_for_a_view_then_names_its_holder_and_survives_its_death(store):
    array = store.create_array("a", (2, 2), "int32")
    copy = array[0]
    writer = holding(lambda: (view := array.view(), view[0].fill(7)))
    with pytest.raises(refmap.ArrayBusyError, match=f"process {writer.pid} "):
        array.seal(timeout=0.3)
    threading.Timer(0.3, os.kill, [writer.pid, signal.SIGKILL]).start()
    assert array.seal(timeout=30).tolist() == [[7, 7], [0, 0]]
    assert copy.tolist() == [0, 0]


def test_a_failed_assignment_holds_no_lock(store):
    array = store.create_array("a", 3)
    with pytest.raises(IndexError):
        array[5] = 1
    assert array.seal(timeout=0).tolist() == [0, 0, 0]


def test_a_sealed_array_is_an_arrow_file_and_is_listed(store, project):
    array = store.create_array("a", (4, 6), "int64")
    array[:] = GRID
    inode = array.path.stat().st_ino
    array.seal()
    table = pa.ipc.open_file(pa.memory_map(str(array.path))).read_all()
    table.validate(full=True)
    metadata = table.schema.metadata
    read = np.frombuffer(table["data"][0].as_buffer(), metadata[b"refmap.dtype"].decode())
    np.testing.assert_array_equal(read.reshape(json.loads(metadata[b"refmap.shape"])), GRID)
    assert array.path.stat().st_ino == inode
    [listed] = json.loads(project.run("status", "--json").stdout)["arrays"]
    assert (listed["name"], listed["bytes"], listed["sealed"]) == ("a", 192, True)
    assert b"sealed" in project.run("status").stdout


def test_space_is_reserved_at_creation_or_refused_with_figures(store):
    assert store.create_array("big", 1 << 28, "uint8").path.stat().st_blocks * 512 >= 1 << 28
    store.drop("big")
    for shape in [1 << 50, (1 << 62, 1 << 62)]:
        with pytest.raises(refmap.NoSpaceError, match=r"\d+ bytes are needed .* \d+ are free"):
            store.create_array("huge", shape, "uint8")
    assert (store.arrays(), scratch(store)) == ([], [])
    with pytest.raises(TypeError):
        store.create_array("objects", 3, object)


def test_a_handle_never_reaches_a_later_array_of_its_name(store, project):
    old = store.create_array("a", 3)
    pickled = pickle.dumps(old)
    with pytest.raises(refmap.ArrayExistsError):
        store.create_array("a", 3)
    project.run("drop", "a")
    new = store.create_array("a", 3)
    with pytest.raises(refmap.GoneError):
        old[0] = 1
    with pytest.raises(refmap.GoneError):
        pickle.loads(pickled)
    assert new[0] == 0


def test_equal_values_are_released_separately(store):
    first, second = store.prepare(GRID), store.prepare(GRID)
    first.close()
    with store.prepare(GRID) as third:
        first.close()
        assert (second.get()[1, 0], third.get()[1, 0]) == (6, 6)
    assert second.get()[1, 0] == 6


def test_a_sealed_slice_is_mapped_read_only_and_outlives_its_array(store):
    array = store.create_array("a", (4, 6), "int64")
    array[:] = GRID
    piece, path = array.seal()[2:], array.path
    del array
    path.unlink()
    gc.collect()
    with open("/proc/self/maps") as maps:
        mapped = [line.replace("-", " ", 1).split() for line in maps]
    assert [mode for start, end, mode, *_ in mapped if int(start, 16) <= piece.ctypes.data < int(end, 16)] == ["r--s"]
    np.testing.assert_array_equal(piece, GRID[2:])
    with pytest.raises(refmap.NotFoundError, match="`a`"):
        store.array("a")
