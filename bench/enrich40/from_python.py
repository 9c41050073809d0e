"""Time refmap's Python package on enrich40."""

from pathlib import Path

import pyarrow.parquet as pq
import refmap

from ..timing import seconds
from .peers import SMALL_BATCH_ROWS


def time_python(store: Path, toml: Path, folder: Path, runs: int) -> dict[str, float]:
    pipeline, events = refmap.open(store).pipeline(toml), pq.read_table(folder)
    pipeline(events)
    whole = seconds(lambda: pipeline(events), runs)
    batches = (events.slice(start, SMALL_BATCH_ROWS) for start in range(0, len(events), SMALL_BATCH_ROWS))
    small = seconds(lambda: pipeline(next(batches)), 7 * runs)
    return {"python_events_per_s": len(events) / whole, "python_small_batch_ms": 1000 * small}
