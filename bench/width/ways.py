"""Each interface beside the peers, on one workload. Results are checked against refmap's from Python."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.flight as flight
import pyarrow.parquet as pq
import refmap

from ..programs import refmap_server, run_refmap, time_in_rust
from ..timing import Work, in_turns
from .peers import peers_of
from .workload import Workload

READERS = {"parquet": pl.scan_parquet, "csv": pl.scan_csv, "jsonl": pl.scan_ndjson, "arrow": pl.scan_ipc}


@dataclass
class Cell:
    interface: str
    events: int
    # By engine.
    seconds: dict[str, float]


def digest(result: Any) -> list[float]:
    """For each column, a sum of its values times their ids. A miss adds nothing, whether null, zero or left out."""
    frame = result if isinstance(result, pl.LazyFrame) else pl.DataFrame(result).lazy()

    def number(name: str, kind: pl.DataType) -> pl.Expr:
        column = pl.col(name)
        plain = pl.when(column.is_not_null()).then(column.hash() % 1000) if kind == pl.String else column
        return (plain.cast(pl.Float64) * (pl.col("id") + 1)).sum().alias(name)

    return list(
        frame.select(number(*field) for field in frame.collect_schema().items() if field[0] != "id").collect().row(0)
    )


class Bench:
    def __init__(self, workload: Workload, folder: Path) -> None:
        self.workload, self.folder, self.store = workload, folder, refmap.open(folder / "store")
        for name, table in workload.tables.items():
            self.store.load(name, table.drop_columns(workload.only_for_peers), **workload.indexes[name])
        (folder / "p.toml").write_text(workload.toml())
        (folder / "p.sql").write_text(workload.sql())
        self.pipeline, self.peers = self.store.pipeline(folder / "p.toml"), peers_of(workload, folder)

    def race(
        self,
        works: Mapping[str, Work],
        events: pa.Table,
        read: Callable[[Any], Any] = lambda result: result,
        before: Work = lambda: None,
    ) -> dict[str, float]:
        expected = digest(self.pipeline(events))
        for name, work in works.items():
            before()
            assert np.allclose(digest(read(work())), expected, rtol=1e-9, atol=0), f"{name} gives other rows"
        return in_turns(works, before)

    def in_memory(self, events: pa.Table) -> dict[str, Work]:
        return {name: peer.memory(events) for name, peer in self.peers.items()}


def python(bench: Bench, rows: int | None = None) -> Cell:
    events = bench.workload.events.slice(0, rows)
    works = {"refmap": lambda: bench.pipeline(events)} | bench.in_memory(events)
    return Cell("Python", len(events), bench.race(works, events))


def rust(bench: Bench) -> Cell:
    """Rust times itself, and keeps its whole result as the peers do. Only its number of rows is checked."""
    events = bench.workload.events
    pq.write_table(events, bench.folder / "rust.parquet")
    rate = time_in_rust(bench.store.path, bench.folder / "p.toml", bench.folder / "rust.parquet", 3)[
        "kept_events_per_s"
    ]
    return Cell("Rust", len(events), {"refmap": len(events) / rate} | bench.race(bench.in_memory(events), events))


def command(
    bench: Bench, reads: str = "parquet", writes: str = "parquet", files: int = 1, pipeline: str = "p.toml"
) -> Cell:
    """The whole command, which syncs an output for each input. The peers are warm, and sync nothing."""
    events, source, out = bench.workload.events, bench.folder / "events", bench.folder / "out"
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    for number, part in enumerate(pl.DataFrame(events).iter_slices(-(-len(events) // files))):
        writers = {"parquet": part.write_parquet, "csv": part.write_csv, "jsonl": part.write_ndjson}
        writers.get(reads, part.write_ipc)(source / f"{number:05}.{reads}")

    def clear() -> None:
        # Just after many files are deleted, ext4 is slow to create others.
        if files > 1 and out.exists():
            out.rename(tempfile.mkdtemp(dir=bench.folder))
        shutil.rmtree(out, ignore_errors=True)

    job = ["enrich", bench.folder / pipeline, source, "--out", out, "--format", writes]
    works = {name: work for name, peer in bench.peers.items() if (work := peer.files(source, reads, out, writes))}
    seconds = bench.race(
        {"refmap": lambda: run_refmap(bench.store.path, *job)} | works,
        events,
        lambda _: READERS[writes](out / f"*.{writes}"),
        clear,
    )
    interface = f"{'SQL' if pipeline.endswith('sql') else 'Command'}, {reads} to {writes}"
    return Cell(interface + (f", {files:,} files" if files > 1 else ""), len(events), seconds)


def over_flight(bench: Bench, rows: int | None = None) -> Cell:
    """Beside Polars behind pyarrow's server."""
    events = bench.workload.events.slice(0, rows)

    class Server(flight.FlightServerBase):
        def do_exchange(self, context: object, descriptor: object, reader: Any, writer: Any) -> None:
            result = bench.peers["Polars"].memory(reader.read_all())().to_arrow()
            writer.begin(result.schema)
            writer.write_table(result)

    def ask_peer(client: flight.FlightClient) -> pa.Table:
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("p"))
        with writer:
            writer.begin(events.schema)
            writer.write_table(events, max_chunksize=65_536)
            writer.done_writing()
            return reader.read_all()

    with Server("grpc://127.0.0.1:0") as peer, refmap_server(bench.store.path, bench.folder / "p.toml") as urls:
        ours, client = refmap.connect(urls["flight"]).pipeline("p"), flight.connect(f"grpc://127.0.0.1:{peer.port}")
        works = {"refmap": lambda: ours(events), "Polars": lambda: ask_peer(client)}
        return Cell("Flight", len(events), bench.race(works, events))
