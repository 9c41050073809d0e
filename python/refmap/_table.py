"""One version of a table."""

import html
import json
import weakref
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload

import pyarrow as pa

from . import _hosts, _native
from ._frames import to_keys
from .errors import GoneError

T = TypeVar("T")

_PREVIEW_ROWS = 5
_PREVIEW_CHARACTERS = 60

# However often a process opens a version, it has one mapping of it.
_open_versions: "weakref.WeakValueDictionary[tuple[Path, str, str], _native.Table]" = weakref.WeakValueDictionary()


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise ValueError("the table is closed")


class Table:
    """A table as it was when it was opened. Later loads and drops don't affect it.

    It pickles to a few names, so pass it to workers freely: each maps the same pages.
    """

    __slots__ = ("_store", "_table")

    def __init__(self, store: Path, table: _native.Table) -> None:
        self._store = store
        self._table = _open_versions.setdefault((store, table.name, table.version), table)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self._store), self.name, self.version)

    @property
    def name(self) -> str:
        return self._table.name

    @property
    def version(self) -> str:
        return self._table.version

    @property
    def key(self) -> tuple[str, ...]:
        """A name for each part of a key: its equality columns, and then any as-of, range, CIDR or prefix column."""
        return tuple(self._table.key)

    @property
    def schema(self) -> pa.Schema:
        return self.to_arrow().schema

    @property
    def path(self) -> Path:
        """The Arrow IPC file."""
        return self._table.path

    def to_arrow(self) -> pa.Table:
        """The whole table, without a copy. It stays valid after the table is closed or dropped."""
        return pa.table(self._table.to_arrow())

    def to_pandas(self) -> Any:
        """The whole table as a pandas frame with Arrow dtypes, without a copy."""
        import pandas as pd

        return self.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def lookup(
        self,
        keys: Any,
        columns: str | Sequence[str] | None = None,
        *,
        direction: Literal["backward", "forward", "nearest"] | None = None,
        within: timedelta | str | float | None = None,
    ) -> pa.Table:
        """A row for each key, in order, with nulls for a miss.

        `keys` is a list, or a NumPy, pandas, Polars or Arrow column. For a key of several columns it is a frame, or
        a list of tuples. `columns` defaults to all. Where a key has many rows, each column is a list.
        `direction` and `within` are for as-of tables.
        """
        names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        if isinstance(within, timedelta):
            within = f"{within // timedelta(microseconds=1)}us"
        is_usual = direction is None and within is None
        asof = None if is_usual else json.dumps({"direction": direction or "backward", "within": within})
        return pa.table(self._table.lookup(to_keys(keys, self.key), names, asof))

    def __getitem__(self, key: object) -> dict[str, Any]:
        row = self._table.get(key)
        if row is None:
            raise KeyError(key)
        return row

    @overload
    def get(self, key: object) -> dict[str, Any] | None: ...
    @overload
    def get(self, key: object, default: T) -> dict[str, Any] | T: ...
    def get(self, key: object, default: object = None) -> object:
        """The row with this key, which is a tuple if it has several parts."""
        row = self._table.get(key)
        return default if row is None else row

    def __contains__(self, key: object) -> bool:
        return self._table.contains(key)

    def __len__(self) -> int:
        return self._table.num_rows

    def __iter__(self) -> Iterator[Any]:
        """The keys, in the table's order."""
        for batch in self.to_arrow().select(self.key).to_batches(max_chunksize=8192):
            parts = [column.to_pylist() for column in batch.drop_null().columns]
            yield from parts[0] if len(parts) == 1 else zip(*parts, strict=True)

    def close(self) -> None:
        """Lets go of this version, so that it can be collected."""
        self._table = _Closed()  # type: ignore[assignment]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if isinstance(self._table, _Closed):
            return "<refmap.Table, closed>"
        key = ", ".join(self.key) or "none"
        return f"<refmap.Table {self.name}: {len(self):,} rows, key {key}, columns {', '.join(self.schema.names)}>"

    def _head(self, rows: int) -> pa.Table:
        return self.to_arrow().slice(0, rows)

    def _repr_html_(self) -> str:
        def cells(tag: str, values: Sequence[object]) -> str:
            texts = (html.escape(str(value)[:_PREVIEW_CHARACTERS]) for value in values)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        head = self._head(_PREVIEW_ROWS)
        rows = [cells("th", head.column_names), cells("th", head.schema.types)]
        rows += [cells("td", list(row.values())) for row in head.to_pylist()]
        caption = html.escape(f"{self.name}: {len(self):,} rows, key {', '.join(self.key) or 'none'}")
        return f"<table><caption>{caption}</caption>{''.join(rows)}</table>"


def _reopen(store: str, name: str, version: str) -> Table:
    if known := _open_versions.get((Path(store), name, version)):
        return Table(Path(store), known)
    try:
        return Table(Path(store), _native.Store(store).table(name, version))
    except GoneError:
        if _hosts.fleet is None:
            raise
    local = _hosts.fleet.store_with({name.partition(".")[0]: version})
    return Table(local.path, local.table(name, version))
