"""Time enrich40 from CSV to CSV and from JSON Lines to JSON Lines, beside DuckDB and Polars."""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl

from ..programs import run_refmap
from ..timing import seconds
from .compare import differences
from .peers import DuckDB, Polars
from .workload import to_sql

FILES = 3


def compare(data: Path, format: str, duckdb: DuckDB, polars: Polars) -> list[str]:
    events, is_csv = data / f"events-{format}", format == "csv"
    parts = [pl.read_parquet(part) for part in sorted((data / "events").glob("*.parquet"))[:FILES]]
    events.mkdir(exist_ok=True)
    for number, part in enumerate(parts):
        (part.write_csv if is_csv else part.write_ndjson)(events / f"{number}.{format}")

    def with_refmap(out: Path) -> None:
        job = ["enrich", data / "enrich40.toml", events, "--out", out, "--format", format]
        run_refmap(data / "store", *job)

    # The peers are told the types, which refmap has to find.
    def with_duckdb(out: Path) -> None:
        described = duckdb.db.sql(f"DESCRIBE FROM '{data}/events/*.parquet'").fetchall()
        kind, columns = "csv" if is_csv else "json", {name: type for name, type, *_ in described}
        query = to_sql(f"read_{kind}('{events}/*', columns = {columns})")
        duckdb.db.execute(f"COPY ({query}) TO '{out}' (FORMAT {kind}, PER_THREAD_OUTPUT, FILE_EXTENSION '{format}')")

    def with_polars(out: Path) -> None:
        plan = polars.plan((pl.scan_csv if is_csv else pl.scan_ndjson)(events / "*", schema=parts[0].schema))
        (plan.sink_csv if is_csv else plan.sink_ndjson)(out / f"out.{format}", maintain_order=False)

    def rate(name: str, job: Callable[[Path], None]) -> float:
        def clear() -> None:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()

        out = data / f"text-{name}"
        return sum(map(len, parts)) / seconds(lambda: job(out), 3, before=clear)

    rates = {"refmap": rate("refmap", with_refmap)}
    for name, job in {"polars": with_polars, "duckdb": with_duckdb}.items():
        rates[name] = rate(name, job)
        if found := differences(str(data / "text-refmap"), str(data / f"text-{name}"), format):
            sys.exit(f"refmap and {name} differ: {found}")
        shutil.rmtree(data / f"text-{name}")
    shutil.rmtree(data / "text-refmap")
    return [*(f"{rate:,.0f}" for rate in rates.values()), f"{rates.pop('refmap') / max(rates.values()):.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that `bench/run` has filled")
    data = parser.parse_args().data.resolve()
    peers = DuckDB(data / "ref"), Polars(data / "ref")
    # It takes text files for small, and would otherwise build its hash tables on the events and run out of memory.
    peers[0].db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    print("| Events/s | refmap | Polars | DuckDB | against the best peer |\n|---|--:|--:|--:|--:|")
    for format in ["csv", "jsonl"]:
        print(f"| {format} | {' | '.join(compare(data, format, *peers))} |", flush=True)


if __name__ == "__main__":
    main()
