"""A pipeline bound to the versions of its tables."""

import atexit
import itertools
import json
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, cast
from uuid import UUID

import pyarrow as pa

from . import _native
from ._frames import PathLike, Paths, through_arrow, to_paths
from ._functions import Function, UserFunction
from ._report import Report
from .errors import DataError, GoneError

Frame = TypeVar("Frame")
Progress = bool | Callable[[int, float], object]

# Their threads may be in a user's function, and must stop before the interpreter does.
_streams: "weakref.WeakSet[_native.Stream]" = weakref.WeakSet()


@atexit.register
def _close_streams() -> None:
    for stream in list(_streams):
        stream.close()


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
        versions: tuple[str, dict[str, str]] | None = None,
        texts: tuple[str, str | None] | None = None,
        replace: bool = False,
        progress: Progress = False,
    ) -> None:
        self._store, self._settings, self._functions = store.path, settings, dict(functions)
        adapters = {name: Function(function) for name, function in functions.items()}
        self._pipeline = store.pipeline(path, texts, settings, adapters, versions, replace, progress)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self._store), *self._identity(), self._pipeline.digest)

    def _identity(self) -> tuple[Any, ...]:
        ids = b"".join(UUID(id).bytes for id in [self._pipeline.snapshot, *self.versions.values()])
        return str(self.path), self._settings, self._functions, " ".join(self.versions), ids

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
        append: bool = False,
        shard: tuple[int, int] | None = None,
        threads: int | None = None,
        memory: str | None = None,
        report: PathLike | None = None,
        report_keys: bool = False,
        progress: Progress = True,
    ) -> Report:
        """Enriches files into the folder `out`, as `refmap enrich` does, and reports on all that the folder holds.

        Inputs that have results there already are passed over. One that cannot be read stops no other, and raises
        `DataError` at the end. `progress` draws a bar if stderr is a terminal. It may also be a function of the rows
        done and the share done.
        """
        options: dict[str, object] = {
            "format": format,
            "overwrite": overwrite,
            "append": append,
            "threads": threads,
            "memory": memory,
        }
        options |= {"shard": shard and f"{shard[0]}/{shard[1]}", "report": report and os.fspath(report)}
        found = json.loads(
            self._pipeline.run(_paths(events), out, json.dumps(options | {"report_keys": report_keys}), progress)
        )
        if failed := found.get("failed"):
            raise DataError(
                "\n".join([f"{len(failed)} file(s) could not be read, and the others are done", *failed.values()])
            )
        return Report.from_json(found)

    def explain(self, events: Paths, *, row: str | None = None) -> str:
        """Checks the pipeline against these files, and describes its plan.

        With `row`, a condition in SQL, it follows the first such event through every stage.
        """
        return self._pipeline.explain(_paths(events), row)

    def __repr__(self) -> str:
        return f"<refmap.Pipeline {self.path}, tables {', '.join(self.versions) or 'none'}>"


def _paths(events: Paths) -> list[str]:
    paths = to_paths(events)
    if paths is None:
        raise TypeError("expected paths, folders or globs\nhint: to enrich a frame, call the pipeline itself")
    return paths


def _open(
    store: _native.Store,
    texts: tuple[str, str | None] | None,
    path: str,
    settings: str,
    functions: dict[str, UserFunction],
    names: str,
    ids: bytes,
) -> Pipeline:
    snapshot, *versions = (str(UUID(bytes=ids[start : start + 16])) for start in range(0, len(ids), 16))
    return Pipeline(
        store, path, settings, functions, (snapshot, dict(zip(names.split(), versions, strict=True))), texts
    )


def _reopen(store: str, *arguments: Any) -> Pipeline:
    *identity, digest = arguments
    pipeline = _open(_native.Store(store), None, *identity)
    if pipeline._pipeline.digest != digest:
        raise GoneError(f"{pipeline.path} has changed since this pipeline was opened\nhint: open it again")
    return pipeline
