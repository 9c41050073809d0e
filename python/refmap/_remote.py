"""A store on another machine, through `refmap serve`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast

import numpy.typing as npt
import pyarrow as pa

from . import _array, _native
from ._columns import Params, to_params
from ._frames import PathLike, through_arrow, to_paths, to_stream
from ._hosts import read_authority
from ._remote_array import RemoteArray
from ._settings import RowSettings, to_definition
from ._table import Table

Frame = TypeVar("Frame")


def connect(url: str, token: str | None = None, *, tls_ca: PathLike | None = None) -> "RemoteStore":
    """The server at `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`. Nothing is sent until it is used.

    The token defaults to `REFMAP_WRITE_TOKEN`, else `REFMAP_TOKEN`, else, for a server on this machine, the one in
    its store. `tls_ca` is the PEM file of a certificate authority to trust.
    """
    return RemoteStore(url, token, read_authority(tls_ca))


class RemoteStore:
    """Has the verbs of `Store` that make sense at a distance. It survives a fork, and pickles with its token."""

    def __init__(self, url: str, token: str | None, tls_ca: bytes | None) -> None:
        self._arguments = url, token, tls_ca
        self._remote = _native.Remote(url, token, tls_ca)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, self._arguments

    def _action(self, name: str, body: object = None) -> Any:
        return json.loads(self._remote.action(name, json.dumps(body)))

    def load(
        self, name: str, source: object, *, force: bool = False, replace: bool = False, **settings: Unpack[RowSettings]
    ) -> Table:
        """Uploads a frame or an Arrow stream as a table. With no settings, it keeps the indexes that it has now."""
        if to_paths(source) is not None:
            raise TypeError("a server is sent rows, not paths\nhint: pass `refmap.open().load(name, path)`, or a frame")
        target = {"table": name, "force": force, "replace": replace, **to_definition(settings)}
        self._remote.write(json.dumps(target), to_stream(source))
        return self.table(name)

    def table(self, name: str) -> Table:
        """The table's current version, which the server keeps for ten minutes after each use."""
        info, schema = self._remote.table(name)
        return _RemoteTable(_Version(self, json.loads(info), pa.schema(schema)))

    def tables(self) -> list[str]:
        return [table["name"] for table in self.status()["tables"]]

    def pipeline(self, name: PathLike) -> "RemotePipeline":
        """One of the server's pipelines, by its file's stem. Each call uses the tables that are then current."""
        return RemotePipeline(self, Path(name).stem if str(name).endswith((".toml", ".sql")) else str(name))

    def sql(self, query: str, params: Params | None = None) -> pa.Table:
        return pa.table(self._remote.sql(query, to_params(params)))

    def create_array(self, name: str, shape: int | Sequence[int], dtype: npt.DTypeLike = "float64") -> RemoteArray:
        described = dict(zip(["dtype", "item_bytes", "shape"], _array.describe(shape, dtype), strict=True))
        return RemoteArray(self, self._action("create_array", {"array": name, **described}))

    def array(self, name: str) -> RemoteArray:
        return RemoteArray(self, self._action("describe_array", {"array": name}))

    def arrays(self) -> list[str]:
        return [array["name"] for array in self.status()["arrays"]]

    def drop(self, *names: str) -> None:
        self._action("drop", names)

    def refresh(self) -> list[str]:
        """Has the server load every declared table that changed, and returns their names."""
        return cast(list[str], self._action("refresh")["loaded"])

    def status(self) -> dict[str, Any]:
        """As `refmap status --json` prints it."""
        return cast(dict[str, Any], self._action("status"))

    def __repr__(self) -> str:
        return f"<refmap.RemoteStore {self._remote.url}>"


class RemotePipeline:
    def __init__(self, store: RemoteStore, name: str) -> None:
        self._store, self.name = store, name

    def __call__(self, frame: Frame) -> Frame:
        """Enriches a pandas, Polars or Arrow frame on the server, and returns the same kind."""

        def enrich(events: pa.Table, numbers: bool) -> object:
            return self._store._remote.exchange(json.dumps({"pipeline": self.name, "number_rows": numbers}), events)

        return cast(Frame, through_arrow(frame, enrich))

    def __repr__(self) -> str:
        return f"<refmap.RemotePipeline {self.name} at {self._store._remote.url}>"


class _Version:
    """Does for a remote table what the native table does for a local one."""

    def __init__(self, store: RemoteStore, info: dict[str, Any], schema: pa.Schema) -> None:
        self.store, self.schema = store, schema
        self.name, self.version, self.key, self.num_rows = info["name"], info["version"], info["key"], info["rows"]
        self._whole = self._target()

    def _target(self, **selection: object) -> str:
        return json.dumps({"table": self.name, "version": self.version, **selection})

    def read(self, **selection: object) -> pa.Table:
        return pa.table(self.store._remote.read(self._target(**selection)))

    to_arrow = read

    def lookup(self, keys: pa.Table, columns: list[str] | None, asof: str | None) -> pa.Table:
        return pa.table(self.store._remote.exchange(self._target(columns=columns, **json.loads(asof or "{}")), keys))

    def get(self, key: object) -> dict[str, Any] | None:
        return self.store._remote.get(self._whole, key)

    def contains(self, key: object) -> bool:
        return self.get(key) is not None


class _RemoteTable(Table):
    __slots__ = ()
    _table: Any

    def __init__(self, version: _Version) -> None:
        self._table = version

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteTable, (self._table,)

    @property
    def schema(self) -> pa.Schema:
        return self._table.schema

    def _head(self, rows: int) -> pa.Table:
        return self._table.read(rows=[0, rows])
