"""Time a pull on loopback, and enrich40 on Dask beside the local job and beside Dask's own merges."""

import argparse
import shutil
import sys
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import refmap
import refmap.dask
from distributed import Client, LocalCluster

from ..programs import refmap_server
from ..timing import seconds
from .compare import differences
from .peers import taken
from .workload import KEYS, OUTPUT, STAGES, Derive


def time_pull(store: Path, replica: Path) -> None:
    with refmap_server(store) as urls:
        took = seconds(
            lambda: refmap.open(replica).pull(urls["flight"]), 5, lambda: shutil.rmtree(replica, ignore_errors=True)
        )
    size = sum(file.stat().st_size for file in replica.glob("versions/*/*"))
    shutil.rmtree(replica)
    print(f"Pull of {size / 1e9:.1f} GB, checked and synced: {size / took / 1e9:.2f} GB/s", flush=True)


def derive(part: pd.DataFrame, stage: Derive) -> pd.DataFrame:
    """pandas has no SQL, so Polars evaluates the expression, on only the columns that it names."""
    expression = pl.sql_expr(stage.sql)
    values = pl.from_pandas(part[list(set(expression.meta.root_names()))]).select(expression).to_series()
    return part.assign(**{stage.name: pd.arrays.ArrowExtensionArray(values.to_arrow())})


def merges(data: Path, events: Path) -> Any:
    """Each table is one partition, which Dask broadcasts: that is faster than shuffling the events."""
    frame = dd.read_parquet(events, dtype_backend="pyarrow")
    for stage in STAGES:
        if isinstance(stage, Derive):
            frame = frame.map_partitions(derive, stage, meta=derive(frame._meta, stage))
            continue
        key, file = KEYS[stage.table], data / f"ref/{stage.table}.parquet"
        table = dd.read_parquet(
            file, columns=[*key, *taken(stage.table)], dtype_backend="pyarrow", split_row_groups=False
        )
        names = dict(zip(key, stage.on, strict=True)) | {column: name for name, column in stage.take.items()}
        frame = frame.merge(table[list(names)].rename(columns=names), on=list(stage.on), how="left")
    return frame[list(OUTPUT)]


def time_dask(data: Path) -> None:
    pipeline, events = refmap.open(data / "store").pipeline(data / "enrich40.toml"), data / "events"
    rows = sum(pq.read_metadata(part).num_rows for part in events.iterdir())

    def rate(name: str, job: Any) -> float:
        out = data / f"fleet-{name}"
        return rows / seconds(lambda: job(out), 1, lambda: shutil.rmtree(out, ignore_errors=True))

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        jobs = {
            "local": lambda out: pipeline.run(events, out, progress=False),
            "dask": lambda out: refmap.dask.enrich(client, pipeline, events, out),
        }
        local, ours = pd.DataFrame([[rate(*job) for job in jobs.items()] for _ in range(3)]).median()
        print(f"refmap on Dask: {ours:,.0f} events/s; locally {local:,.0f}; {ours / local:.2f}x", flush=True)
        theirs = rate("merges", lambda out: merges(data, events).to_parquet(out, write_index=False))
    print(f"Dask's merges: {theirs:,.0f} events/s; {ours / theirs:.1f}x")
    if found := differences(str(data / "fleet-dask"), str(data / "fleet-merges")):
        sys.exit(f"refmap and Dask differ: {found}")
    for out in data.glob("fleet-*"):
        shutil.rmtree(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that `bench/run` has filled")
    data = parser.parse_args().data.resolve()
    time_pull(data / "store", data / "replica")
    time_dask(data)


if __name__ == "__main__":
    main()
