"""Lookups by key, on data of many shapes."""

import subprocess
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .workload import RNG, Integers, Step, Workload, star, text

ROWS, EVENTS = 2_000_000, 5_000_000


def padded(prefix: str, numbers: Integers, width: int) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.utf8_lpad(text(numbers), width, "0"), "")


def customers(keys: pa.Array) -> pa.Table:
    rows = len(keys)
    names = padded("Customer ", RNG.integers(10**8, size=rows), 4)
    return pa.table({"key": keys, "name": names, "branch": RNG.integers(5000, size=rows), "balance": RNG.random(rows)})


def single(table: pa.Table, probes: pa.Array | Integers) -> Workload:
    return star(pa.table({"k": probes}), [Step("r", table, {"key": "k"})])


def by_number(probes: Integers, order: Integers | None = None) -> Workload:
    """Keys are sparse, so that no engine can use them as positions."""
    return single(customers(pa.array((RNG.permutation(ROWS) if order is None else order) * 7919)), probes * 7919)


def uniform(events: int = EVENTS) -> Workload:
    return by_number(RNG.integers(ROWS, size=events))


def by_text() -> Workload:
    codes = padded("AC-", RNG.permutation(ROWS) * 7919, 1)
    return single(customers(codes), codes.take(RNG.integers(ROWS, size=EVENTS)))


def in_order() -> Workload:
    return by_number(np.sort(RNG.integers(ROWS, size=EVENTS)), np.arange(ROWS))


def hot_keys() -> Workload:
    return by_number(RNG.zipf(1.3, EVENTS) % ROWS)


def mostly_missing() -> Workload:
    """The misses lie between the keys, so that no range rules them out."""
    probes = RNG.integers(ROWS, size=EVENTS) * 7919 + (RNG.random(EVENTS) < 0.9)
    return single(customers(pa.array(RNG.permutation(ROWS) * 7919)), probes)


def tiny_table() -> Workload:
    codes = pa.array(["EUR", "USD", "GBP", "JPY", "CHF", "SEK", "NOK", "PLN"])
    return single(pa.table({"key": codes, "rate": RNG.random(8)}), codes.take(RNG.integers(8, size=EVENTS)))


def wide_table() -> Workload:
    rows = 100_000
    kinds = [lambda: RNG.integers(1000, size=rows), lambda: RNG.random(rows), lambda: text(RNG.integers(99, size=rows))]
    columns = {f"c{number}": kinds[number % 3]() for number in range(200)}
    return single(pa.table({"key": RNG.permutation(rows) * 7919} | columns), RNG.integers(rows, size=200_000) * 7919)


def long_strings() -> Workload:
    """Keys of 100 bytes, and values of 500."""
    rows = 500_000
    keys = padded("https://example.org/", RNG.permutation(rows), 80)
    table = pa.table({"key": keys, "title": padded("", RNG.integers(10**18, size=rows), 500)})
    return single(table, keys.take(RNG.integers(rows, size=1_000_000)))


def tpch() -> Workload:
    """Each of the six million line items, through the seven other tables."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tpchgen-cli", "parquet", "-s", "1", "--output-dir", folder], check=True, capture_output=True)

        def read(name: str, columns: str) -> pa.Table:
            table = pq.read_table(f"{folder}/{name}.parquet", columns=columns.split())
            plain = [
                field.with_type(pa.string()) if field.type == pa.string_view() else field for field in table.schema
            ]
            return table.cast(pa.schema(plain))

        def step(name: str, columns: str, **on: str) -> Step:
            return Step(name, read(name, " ".join([*on, columns])), on)

        steps = [
            step("orders", "o_custkey o_orderdate o_orderpriority", o_orderkey="l_orderkey"),
            step("customer", "c_nationkey c_name c_mktsegment", c_custkey="o_custkey"),
            step("nation", "n_regionkey n_name", n_nationkey="c_nationkey"),
            step("region", "r_name", r_regionkey="n_regionkey"),
            step("part", "p_name p_brand p_size", p_partkey="l_partkey"),
            step("supplier", "s_name s_acctbal", s_suppkey="l_suppkey"),
            step("partsupp", "ps_supplycost ps_availqty", ps_partkey="l_partkey", ps_suppkey="l_suppkey"),
        ]
        events = read("lineitem", "l_orderkey l_partkey l_suppkey l_quantity l_extendedprice l_shipdate")
    taken = [column for step in steps for column in step.taken() if not column.endswith("key")]
    return star(events, steps, ["l_quantity", "l_extendedprice", "l_shipdate", *taken])
