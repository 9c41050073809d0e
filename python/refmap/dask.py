"""Pipelines on a Dask cluster. Each host holds one copy of the tables, and is sent file names."""

import os
import pickle
import socket
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import psutil
from distributed import Client, NannyPlugin, WorkerPlugin, as_completed, get_worker

from . import _hosts, _native, _prepared
from ._frames import PathLike, Paths
from ._hosts import Fleet
from ._pipeline import Pipeline, _paths
from ._portable import PortablePipeline, to_fleet
from ._prepared import Prepared
from ._report import Report

__all__ = ["attach", "enrich", "map_partitions", "prepare"]

T = TypeVar("T")

# Each task reads the whole job's record, so many files share a task.
_MAX_TASKS = 256


def attach(
    client: Client,
    source: str | None = None,
    *,
    token: str | None = None,
    tls_ca: PathLike | None = None,
    store: PathLike | None = None,
) -> None:
    """Sets up every worker, present and future.

    Workers pull the tables that they lack from `source` into `store`, as with `refmap.portable`. Their memory limits
    stop counting mapped files, which all the workers of a host share and the kernel can drop.
    """
    cast(Any, client).register_plugin(_Worker(to_fleet(source, token, tls_ca, store)))
    cast(Any, client).register_plugin(_Nanny())
    _attached.add(client.id)


_attached: set[str] = set()


def _attach_once(client: Client) -> None:
    if client.id not in _attached:
        attach(client)


def enrich(
    client: Client,
    pipeline: Pipeline,
    events: Paths,
    out: PathLike,
    source: str | None = None,
    *,
    token: str | None = None,
    format: Literal["parquet", "csv", "jsonl", "arrow"] = "parquet",
    retries: int = 2,
    progress: Callable[[int, int], object] | None = None,
) -> Report:
    """Enriches files into `out`, and reports on them all. Calling it again resumes.

    Every host must reach `events` and `out` by the same names. `source` and `token` are short for calling `attach`
    first. `progress` is a function of the files done and the files in all.
    """
    if source is not None:
        attach(client, source, token=token)
    _attach_once(client)
    out = os.fspath(out) if "://" in os.fspath(out) else os.path.abspath(out)
    files = _native.Store(pipeline._store).find_files(_paths(events), out)
    submit = cast(Any, client).submit
    # Dask would look through a list or a callable in each task's arguments.
    job = submit(_Job, pickle.dumps((files, out, format)), PortablePipeline(pipeline, Fleet()), pure=False)
    count = min(len(files), _MAX_TASKS)
    tasks = [submit(_Job.run, job, (number, count), retries=retries, pure=False) for number in range(1, count + 1)]
    for done, _ in enumerate(cast(Any, as_completed)(tasks), 1):
        if progress:
            progress(done * len(files) // count, len(files))
    # One file's failure stops no other, so errors are raised only now.
    cast(Any, client).gather(tasks)
    return cast(Report, submit(_Job.run, job, None, retries=retries, pure=False).result())


class _Job:
    def __init__(self, description: bytes, pipeline: PortablePipeline) -> None:
        (self.files, self.out, self.format), self.pipeline = pickle.loads(description), pipeline

    def run(self, shard: tuple[int, int] | None) -> Report:
        """One shard or, for None, whatever is left."""
        return self.pipeline.open().run(
            self.files, self.out, format=self.format, shard=shard, threads=1, progress=False
        )


def map_partitions(client: Client, frame: Any, pipeline: Pipeline) -> Any:
    """Enriches a Dask DataFrame, lazily."""
    _attach_once(client)
    return frame.map_partitions(PortablePipeline(pipeline, Fleet()), meta=pipeline(frame._meta))


def prepare(client: Client, value: T) -> "SharedValue[T]":
    """Shares a value as `Store.prepare` does, and returns when every host holds it.

    A host that joins later, or that has lost its copy, fetches one when it first needs it.
    """
    _attach_once(client)
    dask: Any = client
    shared = SharedValue[T](uuid.uuid4().hex, client)
    parts = _prepared.to_parts(value)
    # The scheduler keeps it for as long as the name is published.
    dask.publish_dataset(dask.scatter([_Parts(parts)], hash=False)[0], name=shared._name)
    hosts = {place: worker for worker, place in dask.run(_place).items()}
    dask.gather([dask.submit(_hold, shared, workers=[worker], pure=False) for worker in hosts.values()])
    return shared


class _Parts:
    """Keeps Dask from looking into the list."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = parts


def _local_store() -> _native.Store:
    return _native.Store((_hosts.fleet or Fleet()).store)


def _place() -> tuple[str, Path]:
    return socket.gethostname(), _local_store().path


def _hold(shared: "SharedValue[Any]") -> None:
    shared.get()


# The copies that this process owns.
_held: dict[str, Prepared[Any]] = {}


def _release(id: str) -> None:
    _held.pop(id, None)


class SharedValue(Prepared[T]):
    """A handle that resolves on every host, until the one that `prepare` returned is closed."""

    def __init__(self, id: str, client: Client | None = None) -> None:
        self._id, self._name, self._client, self._store = id, f"refmap-{id}", client, "each host's store"

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedValue, (self._id,)

    def get(self) -> T:
        store = _local_store()

        def fetch() -> list[Any]:
            client: Any = self._client or get_worker().client
            return _prepared.to_arrays(client.get_dataset(self._name).result().parts)

        if blob := store.share_once(self._id, fetch):
            _held[self._id] = Prepared(str(store.path), self._id, blob)
        return Prepared[T](str(store.path), self._id).get()

    def close(self) -> None:
        if client := cast(Any, self._client):
            client.unpublish_dataset(self._name)
            client.run(_release, self._id)
            _release(self._id)
            self._client = None


def _private_bytes(pid: int) -> int:
    memory = psutil.Process(pid).memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


class _Worker(WorkerPlugin):
    name = "refmap"

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    def setup(self, worker: Any) -> None:
        _hosts.fleet = self.fleet
        worker.monitor.get_process_memory = lambda: _private_bytes(os.getpid())


class _Nanny(NannyPlugin):
    name = "refmap"
    restart = False

    def setup(self, nanny: Any) -> None:
        manager, watch = nanny.memory_manager, nanny.periodic_callbacks.get("memory_monitor")

        def check() -> None:
            # Dask's own check, which counts mapped files too, has the last word.
            try:
                is_over = _private_bytes(nanny.pid) > manager.memory_limit * manager.memory_terminate_fraction
            except (psutil.Error, TypeError):
                return
            if is_over:
                manager.memory_monitor(nanny)

        if watch:
            watch.callback = check
