"""Time enrich40 with little free memory, or on ten times the events. Needs Linux with no swap."""

import argparse
import mmap
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from ..programs import refmap_command
from ..timing import peak_private_mb


@contextmanager
def leaving(gib: float) -> Iterator[None]:
    """Occupies the rest of the memory. If the kernel runs out, it ends this process and no other."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    with mmap.mmap(-1, psutil.virtual_memory().available - int(gib * 2**30), mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that `bench/run` has filled")
    parser.add_argument("--free", type=float, metavar="GIB", help="load and enrich with only this much memory")
    args = parser.parse_args()
    store, toml, events, out, more = (
        args.data.resolve() / n for n in ["store", "enrich40.toml", "events", "out", "more"]
    )

    def measure(label: str, *arguments: str | Path) -> None:
        start = time.perf_counter()
        peak = peak_private_mb(refmap_command(store, *arguments))
        print(f"{label}: {time.perf_counter() - start:.1f} s, {peak:.0f} MiB private", flush=True)
        shutil.rmtree(out, ignore_errors=True)

    if args.free:
        shutil.rmtree(store, ignore_errors=True)
        with leaving(args.free):
            measure(f"Load with {args.free:g} GiB", "load", toml)
            measure(f"Job with {args.free:g} GiB", "enrich", toml, events, "--out", out)
    for label in ["Job, first run", "Job, tables in memory"]:
        measure(label, "enrich", toml, events, "--out", out)
    if not args.free:
        for copy in range(10):
            shutil.copytree(events, more / str(copy), dirs_exist_ok=True)
        measure("Job on ten times the events", "enrich", toml, more, "--out", out)
        shutil.rmtree(more)


if __name__ == "__main__":
    main()
