"""A store: the way in to everything else."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, Unpack, overload

import numpy.typing as npt
import pyarrow as pa

from . import _array, _native, _prepared
from ._array import Array
from ._columns import Params, to_params, to_settings
from ._frames import PathLike, to_paths, to_stream
from ._functions import UserFunction
from ._hosts import read_authority
from ._pipeline import Pipeline, Progress
from ._prepared import Prepared
from ._settings import TableSettings, to_definition
from ._table import Table

T = TypeVar("T")


def open(path: PathLike | None = None) -> "Store":
    """The store at `path`, else at `REFMAP_STORE`, else the nearest `.refmap`. It is created when first written to."""
    store = Store(path)
    # A reader may have no right to tidy up after killed processes.
    with suppress(OSError):
        store._store.collect_scratch()
    return store


class Store:
    """A directory of tables and arrays that every local process can map. There is no daemon."""

    def __init__(self, path: PathLike | None = None) -> None:
        self._store = _native.Store(None if path is None else os.path.expanduser(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (str(self.path),)

    @property
    def path(self) -> Path:
        return self._store.path

    @overload
    def load(
        self,
        name: PathLike,
        *,
        params: Params | None = None,
        force: bool = False,
        replace: bool = False,
        progress: Progress = True,
    ) -> None: ...
    @overload
    def load(
        self,
        name: str,
        source: object,
        *,
        force: bool = False,
        replace: bool = False,
        progress: Progress = True,
        **settings: Unpack[TableSettings],
    ) -> Table: ...
    def load(
        self,
        name: PathLike,
        source: object = None,
        *,
        params: Params | None = None,
        force: bool = False,
        replace: bool = False,
        progress: Progress = True,
        **settings: Any,
    ) -> Table | None:
        """Loads and indexes a table, and returns it. Given only a pipeline file, loads all its tables as one snapshot.

        `source` is paths, folders or globs, or a pandas or Polars frame, or any Arrow stream. Unchanged files are not
        loaded again, nor may a table lose a column or over half its rows, unless `force` is set. `replace`
        overwrites a table that a pipeline file defined differently.
        """
        if source is None:
            if settings or not os.fspath(name).lower().endswith(".toml"):
                raise TypeError("give a table's name and its source, or a pipeline file alone")
            self._store.load_file(name, to_settings(params), force, replace, progress)
            return None
        paths = to_paths(source)
        definition = json.dumps(to_definition(settings) | ({} if paths is None else {"source": paths}))
        batches = to_stream(source) if paths is None else None
        return Table(self.path, self._store.load(os.fspath(name), definition, batches, force, replace, progress))

    def table(self, name: str) -> Table:
        """The table's current version. `TABLE.INDEX` looks through one of its named indexes."""
        return Table(self.path, self._store.table(name, None))

    def tables(self) -> list[str]:
        return self._store.table_names()

    def pipeline(
        self,
        path: PathLike,
        *,
        params: Params | None = None,
        functions: Mapping[str, UserFunction] | None = None,
        replace: bool = False,
        progress: Progress = True,
    ) -> Pipeline:
        """Opens a `.toml` or `.sql` pipeline, first loading the tables that it declares, if they changed.

        Expressions may call `functions` by name. Each takes pyarrow arrays and returns a column as long. Give
        `(function, type)` to declare that column's type.
        """
        return Pipeline(self._store, path, to_settings(params), functions or {}, None, None, replace, progress)

    def sql(self, query: str, params: Params | None = None) -> pa.Table:
        """Runs a query of the current tables. `$name` in it is the value `params[name]`."""
        return pa.table(self._store.sql(query, to_params(params)))

    def prepare(self, value: T) -> Prepared[T]:
        """Shares a NumPy array, an Arrow table, or any picklable object that holds them, with local processes."""
        return _prepared.prepare(self._store, value)

    def create_array(self, name: str, shape: int | Sequence[int], dtype: npt.DTypeLike = "float64") -> Array:
        """Creates an array of zeros that any local process can write to. Its disk space is reserved at once."""
        return Array(self.path, self._store.create_array(name, *_array.describe(shape, dtype)))

    def array(self, name: str) -> Array:
        return Array(self.path, self._store.array(name, None))

    def arrays(self) -> list[str]:
        return self._store.array_names()

    def pull(
        self,
        url: str,
        *names: str,
        token: str | None = None,
        tls_ca: PathLike | None = None,
        replace: bool = False,
        progress: Progress = True,
    ) -> list[str]:
        """Copies tables and sealed arrays from a server or from object storage, and returns those that changed."""
        return self._store.pull(url, token, read_authority(tls_ca), json.dumps({"names": names}), replace, progress)

    def push(self, url: str, *names: str, progress: Progress = True) -> None:
        """Writes the current snapshot to object storage, for `pull`."""
        self._store.push(url, json.dumps({"names": names}), progress)

    def drop(self, *names: str) -> None:
        """Removes tables or arrays. Processes that are reading them are not disturbed."""
        self._store.drop(list(names))

    def gc(self, *, all: bool = False) -> int:
        """Removes old table versions as `refmap gc` does, and returns the bytes freed."""
        return self._store.collect(all)

    def __repr__(self) -> str:
        tables, arrays = ", ".join(self.tables()) or "none", ", ".join(self.arrays()) or "none"
        return f"<refmap.Store {self.path}: tables {tables}; arrays {arrays}>"
