"""Time the Python package: attaching, lookups beside pandas, and sharing with 24 workers beside Ray."""

import argparse
import multiprocessing
import os
import tempfile
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import refmap

from .programs import DATA
from .timing import median_ms

WORKERS = 24
MIB = 1 << 20
RNG = np.random.default_rng(1)
barrier: Barrier


def accounts(rows: int) -> pa.Table:
    ids = pc.binary_join_element_wise("AC-", pa.array(RNG.permutation(rows) * 7919).cast(pa.string()), "")
    plans = pa.array(["basic", "family", "business"]).take(RNG.integers(3, size=rows))
    return pa.table({"id": ids, "plan": plans, "branch": RNG.integers(5000, size=rows), "balance": RNG.random(rows)})


def time_lookups(store: refmap.Store, rows: int) -> None:
    source, columns = accounts(rows), ["branch", "balance"]
    table = store.load("accounts", source, key="id")
    keys = source["id"].take(RNG.integers(rows, size=1_000_000)).to_pandas()
    indexed = source.to_pandas().set_index("id")[columns]
    assert table.lookup(keys, columns)["branch"].to_pylist() == indexed.reindex(keys)["branch"].tolist()
    ours = median_ms(lambda: table.lookup(keys, columns))
    theirs = min(
        median_ms(lambda: indexed.reindex(keys), 3), median_ms(lambda: keys.to_frame("id").join(indexed, on="id"), 3)
    )
    print(f"lookup, 1M text keys in {rows:,} rows: {ours:.0f} ms; pandas {theirs:.0f} ms; {theirs / ours:.1f}x")

    singles = keys.tolist()

    def get_each() -> None:
        for key in singles:
            table[key]

    print(f"table[key], random keys in {rows:,} rows: {median_ms(get_each, 3) / 1000:.2f} µs")


def join_barrier(shared: Barrier) -> None:
    global barrier
    barrier = shared


held: list[refmap.Table] = []


def read_all(table: refmap.Table) -> None:
    held.append(table)
    for column in table.to_arrow().columns:
        pc.sum(column)
    table.lookup(np.arange(0, len(table), 512), ["c0"])
    # Each worker takes exactly one task.
    barrier.wait()


def sample(array: npt.NDArray[np.uint8]) -> int:
    """Reads a byte of each MiB."""
    return int(array[::MIB].sum())


def sample_prepared(handle: refmap.Prepared[npt.NDArray[np.uint8]]) -> int:
    return sample(handle.get())


def time_workers(store: refmap.Store, payload: npt.NDArray[np.uint8]) -> float:
    """Prints the copies that workers hold of a table, and returns the time to share the payload."""
    rows = 16_000_000
    small = store.load("small", {"k": [0], "c0": [0.5]}, key="k")
    store.load("large", {"k": np.arange(rows), **{f"c{n}": RNG.random(rows) for n in range(7)}}, key="k")
    print(f"attach: {median_ms(lambda: store.table('large').to_arrow()):.2f} ms for 1 GB", end="; ")
    print(f"{median_ms(lambda: store.table('small').to_arrow()):.2f} ms for one row")

    context = multiprocessing.get_context("spawn")
    with context.Pool(WORKERS, join_barrier, [context.Barrier(WORKERS)]) as pool:

        def pss_after_reading(table: refmap.Table) -> int:
            pool.map(read_all, [table] * WORKERS, chunksize=1)
            return sum(psutil.Process(child.pid).memory_full_info().pss for child in context.active_children())

        idle, large = pss_after_reading(small), store.table("large")
        size = sum(file.stat().st_size for file in large.path.parent.iterdir())
        print(
            f"{WORKERS} workers reading all of a 1 GB table hold {(pss_after_reading(large) - idle) / size:.2f} copies"
        )

        def share() -> None:
            with store.prepare(payload) as handle:
                assert pool.map(sample_prepared, [handle] * WORKERS, chunksize=1) == [sample(payload)] * WORKERS

        return median_ms(share, 15)


def time_ray(payload: npt.NDArray[np.uint8]) -> float:
    # No usage reports, and the loopback address only.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    class Worker:
        def sample(self, array: npt.NDArray[np.uint8]) -> int:
            return int(array[:: 1 << 20].sum())

    ray.init(
        _node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=2048 * MIB, logging_level="error"
    )
    actor: Any = ray.remote(num_cpus=0)(Worker)
    workers = [actor.remote() for _ in range(WORKERS)]

    def share() -> None:
        reference = ray.put(payload)
        assert ray.get([worker.sample.remote(reference) for worker in workers]) == [sample(payload)] * WORKERS

    median_ms(share, 15)
    warm = median_ms(share, 15)
    ray.shutdown()
    return warm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="a folder on a local disk")
    folder = parser.parse_args().data
    folder.mkdir(exist_ok=True)
    payload = RNG.integers(256, size=200 * MIB, dtype=np.uint8)
    with tempfile.TemporaryDirectory(dir=folder) as path:
        store = refmap.open(path)
        for rows in (10_000, 4_000_000):
            time_lookups(store, rows)
        print(f"create a 10 GiB array: {median_ms(lambda: store.create_array('big', 10 << 30, 'uint8'), 1):.0f} ms")
        store.drop("big")
        ours = time_workers(store, payload)
    theirs = time_ray(payload)
    print(f"200 MiB to {WORKERS} warm workers: {ours:.0f} ms; Ray {theirs:.0f} ms; {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
