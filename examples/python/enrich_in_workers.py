"""Enrich one file in each worker. The tables are loaded once, and every worker maps the same copy."""

from functools import partial
from multiprocessing import Pool
from pathlib import Path

import pyarrow.compute as pc
import refmap

ORDERS = Path(__file__).parent.parent / "orders"


def count_large_orders(pipeline: refmap.Pipeline, events: Path) -> int:
    return sum(pc.sum(batch["is_large"]).as_py() or 0 for batch in pipeline.stream(events, threads=1))


if __name__ == "__main__":
    store = refmap.open()
    pipeline = store.pipeline(ORDERS / "pipeline.toml")
    with Pool(2) as pool:
        counts = pool.map(partial(count_large_orders, pipeline), sorted(ORDERS.glob("events/*.csv")))
    print(f"{sum(counts)} large orders; C-17 is {store.table('customers')['C-17']['name']}")
