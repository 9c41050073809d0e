"""Time each kind of lookup beside its peers, on unsorted events in memory, and check that all find the same rows.

Each engine holds the table, sorted or indexed as it likes, before the clock starts.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import refmap
from chdb import session
from sharing import RNG, median_ms

Integers = npt.NDArray[np.int64]
Join = Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]
# Gives each event's `id` and the `v` of its match, in any order.
Run = Callable[[], Any]


@dataclass
class Case:
    table: dict[str, Any]
    events: dict[str, Any]
    index: dict[str, Any]
    stage: str
    duckdb: str | None = None
    polars: Join | None = None
    # The dictionary's definition, and the value of an event.
    clickhouse: tuple[str, str] | None = None
    only_for_peers: dict[str, Any] = field(default_factory=dict)


def text(numbers: Integers) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


def dotted(addresses: Integers) -> pa.Array:
    return pc.binary_join_element_wise(*(text(addresses >> shift & 255) for shift in (24, 16, 8, 0)), ".")


def as_of(rows: int, events: int) -> Case:
    """Prices: each key has 100 versions."""
    starts = RNG.integers(1, 10_000, (rows // 100, 100)).cumsum(axis=1)
    ends = np.c_[starts[:, 1:] - 1, np.full(len(starts), 10**9)]
    return Case(
        {"k": np.arange(rows) // 100, "t": starts.ravel()},
        {"k": RNG.integers(rows // 100, size=events), "t": RNG.integers(500_000, size=events)},
        {"key": "k", "asof": "t"},
        "",
        "ASOF LEFT JOIN r ON e.k = r.k AND e.t >= r.t",
        lambda e, r: e.sort("t").join_asof(r, on="t", by="k", check_sortedness=False),
        (
            "(k UInt64, t Int64, until Int64, v Int64) PRIMARY KEY k LAYOUT(RANGE_HASHED()) RANGE(MIN t MAX until)",
            "dictGet('d.r', 'v', toUInt64(k), t)",
        ),
        {"until": ends.ravel()},
    )


def ranges(rows: int, events: int) -> Case:
    """Card numbers: ranges of uneven width, with gaps."""
    edges = RNG.integers(1, 1000, 2 * rows).cumsum()
    return Case(
        {"t": edges[::2], "until": edges[1::2]},
        {"t": RNG.integers(edges[-1], size=events)},
        {"range": ["t", "until"]},
        "on = 't'",
        # Much faster there than BETWEEN.
        "ASOF JOIN r ON e.t >= r.t WHERE e.t <= r.until",
        lambda e, r: e.sort("t").join_asof(r, on="t").filter(pl.col("t") <= pl.col("until")),
        (
            "(k UInt64, t Int64, until Int64, v Int64) PRIMARY KEY k LAYOUT(RANGE_HASHED()) RANGE(MIN t MAX until)",
            "dictGet('d.r', 'v', toUInt64(0), t)",
        ),
        {"k": np.zeros(rows, np.int64)},
    )


def networks(rows: int, events: int) -> Case:
    """Nested IPv4 networks, probed by text."""
    lengths = RNG.integers(-2, 7, 2 * rows) + rows.bit_length()
    chosen = RNG.permutation(np.unique(RNG.integers(2**32, size=2 * rows) >> 32 - lengths << 40 - lengths | lengths))
    return Case(
        {"net": pc.binary_join_element_wise(dotted(chosen[:rows] >> 8), text(chosen[:rows] & 255), "/")},
        {"ip": dotted(RNG.integers(2**32, size=events))},
        {"cidr": "net"},
        "on = 'ip'",
        clickhouse=("(net String, v Int64) PRIMARY KEY net LAYOUT(IP_TRIE())", "dictGet('d.r', 'v', toIPv4(ip))"),
    )


def prefixes(rows: int, events: int) -> Case:
    """Dialling prefixes of three lengths. No peer has an index for these, so each joins once for a length."""
    lengths = [len(str(rows)) + extra for extra in (1, 0, -1)]
    digits = RNG.integers(10**11, 10**12, 3 * rows) // 10 ** (12 - RNG.choice(lengths, 3 * rows))

    def join(e: pl.LazyFrame, r: pl.LazyFrame) -> pl.LazyFrame:
        for n in lengths:
            e = e.join(r.rename({"v": f"v{n}"}), left_on=pl.col("number").str.head(n), right_on="p", how="left")
            e = e.drop("p", strict=False)
        return e.select("id", v=pl.coalesce(f"v{n}" for n in lengths))

    longest = ", ".join(f"dictGetOrNull('d.r', 'v', tuple(left(number, {n})))" for n in lengths)
    return Case(
        {"p": text(RNG.permutation(np.unique(digits))[:rows])},
        {"number": text(RNG.integers(10**11, 10**12, events))},
        {"prefix": "p"},
        "on = 'number'",
        polars=join,
        clickhouse=("(p String, v Int64) PRIMARY KEY p LAYOUT(COMPLEX_KEY_HASHED())", f"coalesce({longest})"),
    )


def many(rows: int, events: int) -> Case:
    """Three rows for a key, on average."""
    return Case(
        {"k": RNG.integers(rows // 3, size=rows) * 7919},
        {"k": RNG.integers(rows // 3, size=events) * 7919},
        {"key": "k", "duplicates": "all"},
        "many = 'rows'",
        "LEFT JOIN r ON e.k = r.k",
        lambda e, r: e.join(r, on="k", how="left"),
    )


def with_refmap(case: Case, table: pa.Table, events: pa.Table, folder: Path) -> Run:
    store = refmap.open(folder / "store")
    store.load("r", table.drop_columns(list(case.only_for_peers)), **case.index)
    (folder / "p.toml").write_text(
        f"[[stage]]\nlookup = 'r'\ntake = ['v']\n{case.stage}\n[output]\ncolumns = ['id', 'v']"
    )
    pipeline = store.pipeline(folder / "p.toml")
    return lambda: pipeline(events)


def with_duckdb(case: Case, table: pa.Table, events: pa.Table, folder: Path) -> Run:
    db = duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})
    db.register("rows", table).register("events", events)
    db.execute("SET enable_progress_bar = false; CREATE TABLE r AS FROM rows; CREATE TABLE e AS FROM events")
    return lambda: db.sql(f"SELECT id, v FROM e {case.duckdb}").to_arrow_table()


def with_polars(case: Case, table: pa.Table, events: pa.Table, folder: Path) -> Run:
    e, r = pl.DataFrame(events), pl.DataFrame(table)
    plan = case.polars(e.lazy(), (r.sort("t") if "t" in r else r).lazy()).select("id", "v")
    return plan.collect


def with_clickhouse(case: Case, table: pa.Table, events: pa.Table, folder: Path) -> Run:
    db, (definition, value) = session.Session(), case.clickhouse
    pq.write_table(table, folder / "r.parquet")
    pq.write_table(events, folder / "e.parquet")
    for statement in [
        "DROP DATABASE IF EXISTS d",
        "CREATE DATABASE d",
        "SET schema_inference_make_columns_nullable = 0, output_format_arrow_compression_method = 'none'",
        *(f"CREATE TABLE d.{n}_rows ENGINE = Memory AS SELECT * FROM file('{folder}/{n}.parquet')" for n in "re"),
        f"CREATE DICTIONARY d.r {definition} SOURCE(CLICKHOUSE(DB 'd' TABLE 'r_rows')) LIFETIME(0)",
        "SYSTEM RELOAD DICTIONARY d.r",
    ]:
        db.query(statement)
    return lambda: db.query(f"SELECT id, {value} AS v FROM d.e_rows", "ArrowTable")


KINDS = {"as-of": as_of, "range": ranges, "CIDR": networks, "prefix": prefixes, "one-to-many": many}
PEERS = {"duckdb": with_duckdb, "polars": with_polars, "clickhouse": with_clickhouse}


def compare(case: Case) -> list[str]:
    rows = len(next(iter(case.table.values())))
    table = pa.table(case.table | case.only_for_peers | {"v": RNG.integers(10**6, size=rows)})
    table, events = table.take(RNG.permutation(rows)), pa.table(case.events)
    events = events.append_column("id", [np.arange(len(events))])
    engines = {"refmap": with_refmap} | {name: prepare for name, prepare in PEERS.items() if getattr(case, name)}
    rates, sums = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, prepare in engines.items():
            run = prepare(case, table, events, Path(folder))
            sums[name] = pl.DataFrame(run()).select((pl.col("id") * pl.col("v")).sum()).item()
            rates[name] = len(events) / median_ms(run, 3) / 1000
    assert len(set(sums.values())) == 1, sums
    cells = [f"{rates[name]:.1f}" if name in rates else "" for name in ["refmap", *PEERS]]
    return [*cells, f"{rates.pop('refmap') / max(rates.values()):.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 10_000_000])
    parser.add_argument("--events", type=int, default=5_000_000)
    args = parser.parse_args()
    print("| Million events/s | Rows | refmap | DuckDB | Polars | ClickHouse | against the best peer |")
    print("|---" + "|--:" * 6 + "|")
    for kind in args.kinds:
        for rows in args.rows:
            print(f"| {kind} | {rows:,} | {' | '.join(compare(KINDS[kind](rows, args.events)))} |", flush=True)


if __name__ == "__main__":
    main()
