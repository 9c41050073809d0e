"""A pipeline bound to the versions of its tables."""

import atexit
import itertools
import json
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, cast
from uuid import UUID

import pyarrow as pa

from . import _native
from ._frames import PathLike, Paths, through_arrow, to_paths
from ._functions import Function, UserFunction
from .errors import GoneError

Frame = TypeVar("Frame")
Progress = bool | Callable[[int, float], object]

# Their threads may be in a user's function, and must stop before the interpreter does.
_streams: "weakref.WeakSet[_native.Stream]" = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    for stream in list(_streams):
        stream.close()


@dataclass(frozen=True)
class StageReport:
    number: int
    kind: Literal["lookup", "filter"]
    subject: str
    """The table, or the condition."""
    rows: int
    passed: int
    """The rows that a lookup matched, or that a filter kept."""


@dataclass(frozen=True)
class Report:
    rows_in: int
    rows_out: int
    outputs: list[Path]
    stages: list[StageReport]

    def __repr__(self) -> str:
        lines = [f"{self.rows_in:,} events in, {self.rows_out:,} rows out, in {len(self.outputs):,} file(s)"]
        lines += [f"{s.number:>4}. {s.kind} {s.subject}: {s.passed:,} of {s.rows:,}" for s in self.stages]
        return "\n".join(lines)


class Pipeline:
    """A pipeline, with its tables as they were when it was opened.

    It pickles to its path and those versions, so workers give the same results even if the tables are loaded again.
    """

    def __init__(
        self,
        store: _native.Store,
        path: PathLike,
        settings: str,
        functions: Mapping[str, UserFunction],
        versions: dict[str, str] | None = None,
        replace: bool = False,
        progress: Progress = False,
    ) -> None:
        self._store, self._settings, self._functions = store.path, settings, dict(functions)
        adapters = {name: Function(function) for name, function in functions.items()}
        self._pipeline = store.pipeline(path, settings, adapters, versions, replace, progress)

    def __reduce__(self) -> tuple[Any, ...]:
        names, versions = " ".join(self.versions), b"".join(UUID(version).bytes for version in self.versions.values())
        return _reopen, (
            str(self._store),
            str(self.path),
            self._settings,
            self._functions,
            self._pipeline.digest,
            names,
            versions,
        )

    @property
    def path(self) -> Path:
        return self._pipeline.path

    @property
    def versions(self) -> dict[str, str]:
        """The version of each table that the pipeline reads."""
        return self._pipeline.versions

    def __call__(self, frame: Frame, *, threads: int | None = None) -> Frame:
        """Enriches a pandas, Polars or Arrow frame, and returns the same kind. Anything else gives a pyarrow table."""
        return cast(
            Frame, through_arrow(frame, lambda events, numbers: self._pipeline.enrich(events, numbers, threads))
        )

    def stream(self, events: Paths, *, threads: int | None = None) -> pa.RecordBatchReader:
        """Enriches files batch by batch, in order and in bounded memory."""
        stream = self._pipeline.stream(_paths(events), threads)
        _streams.add(stream)
        first = pa.record_batch(stream.next())
        rest = map(pa.record_batch, iter(stream.next, None))
        return pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], rest))

    def run(
        self,
        events: Paths,
        out: PathLike,
        *,
        format: Literal["parquet", "csv", "jsonl", "arrow"] = "parquet",
        overwrite: bool = False,
        threads: int | None = None,
        progress: Progress = True,
    ) -> Report:
        """Enriches files into the folder `out`, as `refmap enrich` does.

        `progress` draws a bar if stderr is a terminal. It may also be a function of the rows done and the share done.
        """
        report = self._pipeline.run(_paths(events), out, format, overwrite, threads, progress)
        rows_in, rows_out, outputs, stages = json.loads(report)
        return Report(rows_in, rows_out, [Path(path) for path in outputs], [StageReport(*stage) for stage in stages])

    def explain(self, events: Paths) -> str:
        """Checks the pipeline against these files, and describes its plan."""
        return self._pipeline.explain(_paths(events))

    def __repr__(self) -> str:
        return f"<refmap.Pipeline {self.path}, tables {', '.join(self.versions) or 'none'}>"


def _paths(events: Paths) -> list[str]:
    paths = to_paths(events)
    if paths is None:
        raise TypeError("expected paths, folders or globs\nhint: to enrich a frame, call the pipeline itself")
    return paths


def _reopen(
    store: str,
    path: str,
    settings: str,
    functions: dict[str, UserFunction],
    digest: int,
    names: str,
    versions: bytes,
) -> Pipeline:
    ids = (str(UUID(bytes=versions[start : start + 16])) for start in range(0, len(versions), 16))
    pipeline = Pipeline(_native.Store(store), path, settings, functions, dict(zip(names.split(), ids, strict=True)))
    if pipeline._pipeline.digest != digest:
        raise GoneError(f"{path} has changed since this pipeline was opened\nhint: open it again")
    return pipeline
