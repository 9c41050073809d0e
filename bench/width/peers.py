"""The other engines. Each holds the tables, sorted or indexed as it likes, before the clock starts."""

from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from chdb import session

from ..enrich40.peers import open_duckdb
from ..timing import Work
from .workload import Workload


class Polars:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        frames = {name: pl.DataFrame(table).rechunk() for name, table in workload.tables.items()}
        self.tables = {name: (frame.sort("t") if "t" in frame else frame).lazy() for name, frame in frames.items()}

    def plan(self, events: pl.LazyFrame) -> pl.LazyFrame:
        return self.workload.polars(events, self.tables).select("id", *self.workload.columns)

    def memory(self, events: pa.Table) -> Work:
        return self.plan(pl.DataFrame(events).lazy()).collect

    def files(self, source: Path, reads: str, out: Path, writes: str) -> Work | None:
        schema = pl.DataFrame(self.workload.events.slice(0, 0)).schema
        names = {"parquet": "parquet", "csv": "csv", "jsonl": "ndjson", "arrow": "ipc"}
        types = {"schema": schema} if reads in ("csv", "jsonl") else {}
        codec = {"compression": "snappy"} if writes == "parquet" else {}

        def run() -> None:
            plan = self.plan(getattr(pl, f"scan_{names[reads]}")(source / "*", **types))
            getattr(plan, f"sink_{names[writes]}")(out / f"out.{writes}", maintain_order=False, mkdir=True, **codec)

        return run


class DuckDB:
    def __init__(self, workload: Workload) -> None:
        self.workload, self.db = workload, open_duckdb()
        for name, table in workload.tables.items():
            self.hold(name, table)

    def hold(self, name: str, table: pa.Table) -> None:
        self.db.register("given", table).execute(f"CREATE OR REPLACE TABLE {name} AS FROM given")

    def memory(self, events: pa.Table) -> Work:
        self.hold("events", events)
        return lambda: self.db.sql(self.workload.sql()).to_arrow_table()

    def files(self, source: Path, reads: str, out: Path, writes: str) -> Work | None:
        """None for Arrow files, which need an extension."""
        if "arrow" in (reads, writes):
            return None
        described = self.db.from_arrow(self.workload.events)
        types = dict(zip(described.columns, map(str, described.types), strict=True))
        options = "" if reads == "parquet" else f", columns = {types}"
        query = self.workload.sql(f"read_{reads.removesuffix('l')}('{source}/*'{options})")
        settings = f"FORMAT {writes.removesuffix('l')}, PER_THREAD_OUTPUT, FILE_EXTENSION '{writes}'"
        return lambda: self.db.execute(f"COPY ({query}) TO '{out}' ({settings})")


class ClickHouse:
    def __init__(self, workload: Workload, folder: Path) -> None:
        self.db, self.folder, (definition, self.value) = session.Session(), folder, workload.clickhouse
        self.db.query("DROP DATABASE IF EXISTS d")
        self.db.query("CREATE DATABASE d")
        self.db.query("SET schema_inference_make_columns_nullable = 0, output_format_arrow_compression_method = 'none'")
        self.hold("rows", workload.tables["r"])
        self.db.query(f"CREATE DICTIONARY d.r {definition} SOURCE(CLICKHOUSE(DB 'd' TABLE 'rows')) LIFETIME(0)")
        self.db.query("SYSTEM RELOAD DICTIONARY d.r")

    def hold(self, name: str, table: pa.Table) -> None:
        pq.write_table(table, file := self.folder / f"{name}.parquet")
        self.db.query(f"CREATE OR REPLACE TABLE d.{name} ENGINE = Memory AS SELECT * FROM file('{file}')")

    def memory(self, events: pa.Table) -> Work:
        self.hold("events", events)
        return lambda: self.db.query(f"SELECT id, {self.value} AS v FROM d.events", "ArrowTable")


def peers_of(workload: Workload, folder: Path) -> dict[str, Any]:
    peers: dict[str, Any] = {}
    if workload.polars:
        peers["Polars"] = Polars(workload)
    if workload.joins:
        peers["DuckDB"] = DuckDB(workload)
    if workload.clickhouse:
        peers["ClickHouse"] = ClickHouse(workload, folder)
    return peers
