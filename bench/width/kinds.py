"""As-of, range, CIDR, prefix and one-to-many lookups, of unsorted events."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from .workload import RNG, Integers, Workload, text


def one_lookup(
    columns: dict[str, Any], events: dict[str, Any], index: dict[str, Any], stage: str, **peers: Any
) -> Workload:
    """The table is `r`, in no order, and gives the value `v`."""
    table = pa.table(columns)
    table = table.append_column("v", [RNG.integers(10**6, size=len(table))]).take(RNG.permutation(len(table)))
    stages = f"[[stage]]\nlookup = 'r'\ntake = ['v']\n{stage}"
    return Workload({"r": table}, {"r": index}, pa.table(events), ["v"], stages, **peers)


def dotted(addresses: Integers) -> pa.Array:
    return pc.binary_join_element_wise(*(text(addresses >> shift & 255) for shift in (24, 16, 8, 0)), ".")


def as_of(rows: int, events: int) -> Workload:
    """Prices: each key has 100 versions."""
    starts = RNG.integers(1, 10_000, (rows // 100, 100)).cumsum(axis=1)
    ends = np.c_[starts[:, 1:] - 1, np.full(len(starts), 10**9)]
    return one_lookup(
        {"k": np.arange(rows) // 100, "t": starts.ravel(), "until": ends.ravel()},
        {"k": RNG.integers(rows // 100, size=events), "t": RNG.integers(500_000, size=events)},
        {"key": "k", "asof": "t"},
        "",
        joins="ASOF LEFT JOIN r ON e.k = r.k AND e.t >= r.t",
        polars=lambda e, r: e.sort("t").join_asof(r["r"], on="t", by="k", check_sortedness=False),
        clickhouse=(
            "(k UInt64, t Int64, until Int64, v Int64) PRIMARY KEY k LAYOUT(RANGE_HASHED()) RANGE(MIN t MAX until)",
            "dictGet('d.r', 'v', toUInt64(k), t)",
        ),
        only_for_peers=["until"],
    )


def ranges(rows: int, events: int) -> Workload:
    """Card numbers: ranges of uneven width, with gaps."""
    edges = RNG.integers(1, 1000, 2 * rows).cumsum()
    return one_lookup(
        {"t": edges[::2], "until": edges[1::2], "k": np.zeros(rows, np.int64)},
        {"t": RNG.integers(edges[-1], size=events)},
        {"range": ["t", "until"]},
        "on = 't'",
        # Much faster there than BETWEEN.
        joins="ASOF JOIN r ON e.t >= r.t WHERE e.t <= r.until",
        polars=lambda e, r: e.sort("t").join_asof(r["r"], on="t").filter(pl.col("t") <= pl.col("until")),
        clickhouse=(
            "(k UInt64, t Int64, until Int64, v Int64) PRIMARY KEY k LAYOUT(RANGE_HASHED()) RANGE(MIN t MAX until)",
            "dictGet('d.r', 'v', toUInt64(0), t)",
        ),
        only_for_peers=["k"],
    )


def networks(rows: int, events: int) -> Workload:
    """Nested IPv4 networks, probed by text."""
    lengths = RNG.integers(-2, 7, 2 * rows) + rows.bit_length()
    chosen = RNG.permutation(np.unique(RNG.integers(2**32, size=2 * rows) >> 32 - lengths << 40 - lengths | lengths))
    return one_lookup(
        {"net": pc.binary_join_element_wise(dotted(chosen[:rows] >> 8), text(chosen[:rows] & 255), "/")},
        {"ip": dotted(RNG.integers(2**32, size=events))},
        {"cidr": "net"},
        "on = 'ip'",
        clickhouse=("(net String, v Int64) PRIMARY KEY net LAYOUT(IP_TRIE())", "dictGet('d.r', 'v', toIPv4(ip))"),
    )


def prefixes(rows: int, events: int) -> Workload:
    """Dialling prefixes of three lengths. No peer has an index for these, so each joins once for a length."""
    lengths = [len(str(rows)) + extra for extra in (1, 0, -1)]
    digits = RNG.integers(10**11, 10**12, 3 * rows) // 10 ** (12 - RNG.choice(lengths, 3 * rows))

    def join(e: pl.LazyFrame, r: dict[str, pl.LazyFrame]) -> pl.LazyFrame:
        for n in lengths:
            e = e.join(r["r"].rename({"v": f"v{n}"}), left_on=pl.col("number").str.head(n), right_on="p", how="left")
            e = e.drop("p", strict=False)
        return e.select("id", v=pl.coalesce(f"v{n}" for n in lengths))

    longest = ", ".join(f"dictGetOrNull('d.r', 'v', tuple(left(number, {n})))" for n in lengths)
    return one_lookup(
        {"p": text(RNG.permutation(np.unique(digits))[:rows])},
        {"number": text(RNG.integers(10**11, 10**12, events))},
        {"prefix": "p"},
        "on = 'number'",
        polars=join,
        clickhouse=("(p String, v Int64) PRIMARY KEY p LAYOUT(COMPLEX_KEY_HASHED())", f"coalesce({longest})"),
    )


def many(rows: int, events: int) -> Workload:
    """Three rows for a key, on average."""
    return one_lookup(
        {"k": RNG.integers(rows // 3, size=rows) * 7919},
        {"k": RNG.integers(rows // 3, size=events) * 7919},
        {"key": "k", "duplicates": "all"},
        "many = 'rows'",
        joins="LEFT JOIN r ON e.k = r.k",
        polars=lambda e, r: e.join(r["r"], on="k", how="left"),
    )
