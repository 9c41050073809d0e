"""Time every kind of lookup, shape of data, format and interface beside its best peer, and print one table."""

import argparse
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..programs import DATA
from . import kinds, shapes
from .points import one_key
from .ways import Bench, Cell, command, over_flight, python, rust
from .workload import Workload

Cells = Callable[[Bench], Iterable[Cell]]
FORMATS = ["parquet", "csv", "jsonl", "arrow"]


def each(*ways: Callable[[Bench], Cell]) -> Cells:
    return lambda bench: (way(bench) for way in ways)


def by_size(way: Callable[..., Cell]) -> list[Callable[[Bench], Cell]]:
    return [partial(way, rows=rows) for rows in (1, 10_000, None)]


KINDS = {
    "As-of": kinds.as_of,
    "Range": kinds.ranges,
    "CIDR": kinds.networks,
    "Prefix": kinds.prefixes,
    "One-to-many": kinds.many,
}
WORKLOADS: list[tuple[str, Callable[[], Workload], Cells]] = [
    ("TPC-H star", shapes.tpch, each(*by_size(python), rust, command, partial(command, pipeline="p.sql"))),
    ("Integer keys", partial(shapes.uniform, 10_000_000), each(*by_size(python), rust, *by_size(over_flight))),
    ("One key", partial(shapes.uniform, 100_000), one_key),
    ("Formats", shapes.uniform, each(*(partial(command, reads=name, writes=name) for name in FORMATS))),
    ("Many files", shapes.uniform, each(*(partial(command, reads=name, files=1000) for name in FORMATS[:2]))),
    ("Text keys", shapes.by_text, each(python, command)),
    ("Sorted keys", shapes.in_order, each(python)),
    ("Hot keys", shapes.hot_keys, each(python)),
    ("90% misses", shapes.mostly_missing, each(python)),
    ("Table of 8 rows", shapes.tiny_table, each(*by_size(python), command)),
    ("200 columns", shapes.wide_table, each(python, command)),
    ("Long strings", shapes.long_strings, each(python, command)),
    *(
        (f"{name}, {rows:,} rows", partial(kind, rows, shapes.EVENTS), each(python))
        for name, kind in KINDS.items()
        for rows in (10_000, 10_000_000)
    ),
]


def show(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in [("s", 1), ("ms", 1e-3)] if seconds >= size), ("µs", 1e-6))
    return f"{seconds / size:.3g} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names of workloads")
    parser.add_argument("--data", type=Path, default=DATA, help="a folder on a local disk")
    args = parser.parse_args()
    args.data.mkdir(exist_ok=True)
    print("| Workload | Interface | Events | refmap | Best peer | Its time | Ratio |\n|---|---|--:|--:|---|--:|--:|")
    for name, make, cells in (row for row in WORKLOADS if re.search(args.only, row[0], re.IGNORECASE)):
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            for cell in cells(Bench(make(), Path(folder).resolve())):
                ours = cell.seconds.pop("refmap")
                theirs, peer = min((seconds, peer) for peer, seconds in cell.seconds.items())
                row = [
                    name,
                    cell.interface,
                    f"{cell.events:,}",
                    show(ours),
                    peer,
                    show(theirs),
                    f"{theirs / ours:.1f}x",
                ]
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
