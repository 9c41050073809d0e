"""A pipeline that can be sent to any machine."""

import threading
import uuid
from typing import Any, TypeVar

from . import _hosts
from ._frames import PathLike
from ._hosts import Fleet, read_authority
from ._pipeline import Pipeline, _open

Frame = TypeVar("Frame")

# Schedulers unpickle a callable for each task, so the last few stay open, with their plans.
_MAX_OPEN = 8
_opened: dict[str, Pipeline] = {}
_lock = threading.Lock()


def portable(
    pipeline: Pipeline,
    source: str | None = None,
    *,
    token: str | None = None,
    tls_ca: PathLike | None = None,
    store: PathLike | None = None,
) -> "PortablePipeline":
    """The pipeline as a callable for Dask's `map_partitions`, Ray Data's `map_batches` and the like.

    It carries the pipeline's text and names its tables' versions. A host that lacks those pulls them from `source`,
    once, into `store`: by default its `REFMAP_STORE`, else the nearest `.refmap`.
    """
    return PortablePipeline(pipeline, to_fleet(source, token, tls_ca, store))


def to_fleet(source: str | None, token: str | None, tls_ca: PathLike | None, store: PathLike | None) -> Fleet:
    return Fleet(source, token, read_authority(tls_ca), store and str(store) or None)


class PortablePipeline:
    def __init__(self, pipeline: Pipeline, fleet: Fleet) -> None:
        self._id, self._fleet, self._home = uuid.uuid4().hex, fleet, str(pipeline._store)
        self._texts, self._identity, self._versions = pipeline._pipeline.texts, pipeline._identity(), pipeline.versions
        self._original: Pipeline | None = pipeline
        self.__name__ = pipeline.path.stem

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_original": None}

    def open(self) -> Pipeline:
        """The pipeline, on this host's copy of its tables."""
        with _lock:
            if self._original is None and self._id not in _opened:
                fleet = self._fleet if self._fleet != Fleet() else _hosts.fleet or Fleet()
                is_alone = fleet.source is None and fleet.store is None
                store = (Fleet(store=self._home) if is_alone else fleet).store_with(self._versions)
                _opened[self._id] = _open(store, self._texts, *self._identity)
                if len(_opened) > _MAX_OPEN:
                    del _opened[next(iter(_opened))]
            return self._original or _opened[self._id]

    def __call__(self, frame: Frame) -> Frame:
        """Enriches a frame on one thread, since the scheduler has a task for each core."""
        return self.open()(frame, threads=1)

    def __repr__(self) -> str:
        return f"<refmap.PortablePipeline {self.__name__}>"
