"""One job, as each engine spells it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

RNG = np.random.default_rng(1)
Integers = npt.NDArray[np.int64]
Join = Callable[[pl.LazyFrame, dict[str, pl.LazyFrame]], pl.LazyFrame]


@dataclass
class Workload:
    """Every engine gives each event's `id` and these `columns`, in any order. Some leave out events that miss."""

    tables: dict[str, pa.Table]
    # refmap's settings for each table.
    indexes: dict[str, dict[str, Any]]
    events: pa.Table
    columns: list[str]
    stages: str
    # What follows `FROM events`.
    joins: str | None = None
    polars: Join | None = None
    # The definition of a dictionary of the table `r`, and the value of an event.
    clickhouse: tuple[str, str] | None = None
    only_for_peers: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.events = self.events.append_column("id", [np.arange(len(self.events))])

    def toml(self) -> str:
        return f"{self.stages}\n[output]\ncolumns = {json.dumps(['id', *self.columns])}"

    def sql(self, events: str = "events") -> str:
        return f"SELECT id, {', '.join(self.columns)} FROM {events} AS e {self.joins}"


@dataclass
class Step:
    """A left join on a table's whole key. `on` maps its columns to the events'."""

    name: str
    table: pa.Table
    on: dict[str, str]

    def taken(self) -> list[str]:
        return [column for column in self.table.column_names if column not in self.on]


def star(events: pa.Table, steps: list[Step], columns: list[str] | None = None) -> Workload:
    """Columns have names of their own, and by default all that the steps take are given."""

    def polars(frame: pl.LazyFrame, tables: dict[str, pl.LazyFrame]) -> pl.LazyFrame:
        for step in steps:
            frame = frame.join(tables[step.name], left_on=list(step.on.values()), right_on=list(step.on), how="left")
        return frame

    def join(step: Step) -> str:
        return f"LEFT JOIN {step.name} ON {' AND '.join(f'{ours} = {key}' for key, ours in step.on.items())}"

    return Workload(
        {step.name: step.table for step in steps},
        {step.name: {"key": list(step.on)} for step in steps},
        events,
        columns or [column for step in steps for column in step.taken()],
        "".join(f"[[stage]]\nlookup = '{step.name}'\non = {json.dumps(list(step.on.values()))}\n" for step in steps),
        " ".join(map(join, steps)),
        polars,
    )


def text(numbers: Integers) -> pa.Array:
    return pa.array(numbers).cast(pa.string())
