"""Time refmap and its peers on enrich40 in one run, check that they give the same rows, and print the ratios."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow.parquet as pq

from ..programs import DATA, refmap_command, run_refmap, time_in_rust
from ..timing import peak_private_mb, seconds
from .compare import differences
from .from_python import time_python
from .peers import PEERS
from .workload import to_sql, to_toml

Figures = dict[str, float]

# The key, its label, and whether more is better.
ROWS = [
    ("files_events_per_s", "Parquet to Parquet, events/s", True),
    ("sql_events_per_s", "  the same as 40 CTEs", True),
    ("memory_events_per_s", "Memory to memory, events/s", True),
    ("kept_events_per_s", "  keeping the whole result", True),
    ("python_events_per_s", "  the same from Python", True),
    ("small_batch_ms", "A batch of 10,000, ms", False),
    ("python_small_batch_ms", "  the same from Python", False),
    ("line_ns", "A cache line at random, ns", False),
    ("output_mb", "Parquet written, MiB", False),
    ("peak_mb", "Peak private memory, MiB", False),
    ("load_s", "Load, s", False),
    ("ready_ms", "Start to first result, ms", False),
    ("sql_ready_ms", "  the same as 40 CTEs", False),
]


PEERS_FIGURE = {
    "sql_events_per_s": "files_events_per_s",
    "kept_events_per_s": "memory_events_per_s",
    "python_events_per_s": "memory_events_per_s",
    "python_small_batch_ms": "small_batch_ms",
}


def folder_mb(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*.parquet")) / 2**20


def time_refmap(data: Path, runs: int, measure: str) -> Figures:
    """Whole commands are timed: starting, checking the tables, planning, and syncing the output."""
    store, toml, sql, one = data / "store", data / "enrich40.toml", data / "enrich40.sql", data / "one.parquet"
    toml.write_text(to_toml())
    sql.write_text(to_sql())
    parts = sorted((data / "events").glob("*.parquet"))
    pq.write_table(pq.read_table(parts[0]).slice(0, 1), one)
    events = sum(pq.read_metadata(part).num_rows for part in parts)
    run = partial(run_refmap, store)

    def job_seconds(pipeline: Path, out: Path) -> float:
        shutil.rmtree(out, ignore_errors=True)
        return seconds(lambda: run("enrich", pipeline, data / "events", "--out", out), 1)

    shutil.rmtree(store, ignore_errors=True)
    figures = {"load_s": seconds(lambda: run("load", toml), 1)}
    if sys.platform == "linux":
        job: list[str | Path] = ["enrich", toml, data / "events", "--out", data / "out-refmap", "--overwrite"]
        figures["peak_mb"] = peak_private_mb(refmap_command(store, *job))
    # The two forms take turns, so that a slow spell of the machine falls on both.
    times = [(job_seconds(toml, data / "out-refmap"), job_seconds(sql, data / "out-refmap-sql")) for _ in range(runs)]
    figures["files_events_per_s"] = events / statistics.median(pair[0] for pair in times)
    figures["sql_events_per_s"] = events / statistics.median(pair[1] for pair in times)
    figures["output_mb"] = folder_mb(data / "out-refmap")
    figures["ready_ms"] = 1000 * seconds(lambda: run("enrich", toml, one), 11)
    figures["sql_ready_ms"] = 1000 * seconds(lambda: run("enrich", sql, one), 11)
    if "memory" in measure:
        figures |= time_in_rust(store, toml, data / "events", runs)
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            figures |= fresh.submit(time_python, store, toml, data / "events", runs).result()
    return figures


def time_peer(peer: str, data: Path, runs: int, measure: str) -> Figures:
    command = [sys.executable, "-m", "bench.enrich40.peers", peer, data, "--runs", str(runs), "--measure", measure]
    figures: Figures = json.loads(subprocess.check_output(command))
    return figures | {"output_mb": folder_mb(data / f"out-{peer}")}


def print_table(ours: Figures, peers: dict[str, Figures]) -> None:
    def show(value: float | None) -> str:
        return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"

    print(f"| | refmap | {' | '.join(peers)} | against the best peer |")
    print("|---" + "|--:" * (len(peers) + 2) + "|")
    for key, label, more_is_better in (row for row in ROWS if row[0] in ours):
        theirs = [figures.get(PEERS_FIGURE.get(key, key)) for figures in peers.values()]
        ratios = [ours[key] / value if more_is_better else value / ours[key] for value in theirs if value]
        ratio = f"{min(ratios):.1f}x" if ratios else ""
        print(f"| {label} | {' | '.join(show(value) for value in [ours[key], *theirs])} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="where inputs are kept between runs")
    parser.add_argument("--scale", default="1", help="1 is 1 GB of reference data")
    parser.add_argument("--skew", default="1", help="1 is uniform; 6 makes a few keys hot")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["polars", "duckdb", "clickhouse"])
    parser.add_argument("--measure", default="files,memory,small", help="`files` alone is quicker")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    data = args.data.resolve() / f"scale{args.scale}-skew{args.skew}-seed{args.seed}"
    if not (data / "complete").exists():
        shape = ["--scale", args.scale, "--skew", args.skew, "--seed", args.seed]
        subprocess.run([sys.executable, "-m", "bench.enrich40.generate", data, *shape], check=True)
        (data / "complete").touch()
    ours = time_refmap(data, args.runs, args.measure)
    peers = {peer: time_peer(peer, data, args.runs, args.measure) for peer in args.peers}
    print_table(ours, peers)

    for other in ["refmap-sql", *peers]:
        if found := differences(str(data / "out-refmap"), str(data / f"out-{other}")):
            sys.exit(f"refmap and {other} differ: {found}")
        shutil.rmtree(data / f"out-{other}")
    print(f"\nThe same rows as refmap's SQL form and {', '.join(peers)}.")


if __name__ == "__main__":
    main()
