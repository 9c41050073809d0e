"""pandas, Polars and Arrow frames to Arrow tables, and back."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ._columns import is_instance, to_array, to_key_part
from ._native import ROW_NUMBER
from .errors import KeyTypeError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

# Stands in for a pandas column that Arrow has no type for, so that it can pass through but cannot be computed with.
_OPAQUE = pa.struct([("row of a column that Arrow cannot hold", pa.int64())])


def to_paths(paths: object) -> list[str] | None:
    """None if these are not paths."""
    each: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    return [os.fspath(path) for path in each] if all(isinstance(path, str | os.PathLike) for path in each) else None


def _columns(frame: Any) -> Mapping[Any, Any] | None:
    """The columns of a dict, or of a pandas or Polars frame. A named pandas index counts as columns too."""
    if is_instance(frame, "pandas", "DataFrame"):
        if not frame.columns.is_unique:
            raise ValueError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        return {name: frame.index.get_level_values(name) for name in levels} | dict(frame.items())
    if is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if is_instance(frame, "polars", "DataFrame"):
        return {column.name: column for column in frame}
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return {name: frame[name] for name in frame.dtype.names}
    return frame if isinstance(frame, Mapping) else None


def to_stream(frame: Any) -> Any:
    """A frame as an Arrow stream. One that is a stream already stays one, so that it need not fit in memory."""
    if (columns := _columns(frame)) is not None:
        return pa.table({str(name): to_array(values) for name, values in columns.items()})
    if not hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "dtype"):
        raise TypeError(f"expected a pandas, Polars or Arrow frame, or a dict of columns, not {type(frame).__name__}")
    return frame


def to_keys(keys: Any, key: Sequence[str]) -> pa.Table:
    """A column for each part of `key`."""
    if isinstance(keys, str | bytes):
        raise KeyTypeError("`lookup` takes many keys\nhint: put this one in a list, or use `table[key]`")
    if is_instance(keys, "pandas", "MultiIndex"):
        keys = keys.to_frame(index=False)
    columns = _columns(keys)
    if columns is None and hasattr(keys, "columns"):
        table = pa.table(keys)
        columns = dict(zip(table.column_names, table.columns, strict=True))
    if columns is not None:
        names = _key_columns(list(columns), key)
        # A named index is a key only if it is named as one.
        names = names or (_key_columns(list(keys.columns), key) if hasattr(keys, "index") else None)
        if names is None:
            found = ", ".join(map(str, columns))
            raise KeyTypeError(f"the key is ({', '.join(key)}), and the frame has ({found})\nhint: rename its columns")
        parts = [columns[name] for name in names]
    elif isinstance(keys, np.ndarray) and keys.ndim == 2:
        parts = list(keys.T)
    elif len(key) > 1:
        rows = [(None,) * len(key) if row is None else row for row in keys]
        if any(not isinstance(row, tuple | list) or len(row) != len(key) for row in rows):
            raise KeyTypeError(f"the key is ({', '.join(key)}), so pass a frame, or tuples of {len(key)} values")
        parts = [[row[part] for row in rows] for part in range(len(key))]
    else:
        parts = [keys]
    return pa.table([to_key_part(part) for part in parts], names=[f"part {part}" for part in range(len(parts))])


def _key_columns(names: list[Any], key: Sequence[str]) -> list[Any] | None:
    """The columns that are named as the key's or, if their order cannot mislead, all of them."""
    folded = [str(name).lower() for name in names]
    found = [
        part if part in names else names[folded.index(part.lower())] if folded.count(part.lower()) == 1 else None
        for part in key
    ]
    if None not in found:
        return found
    is_in_order = len(names) == len(key) and all(
        match in (None, name) for match, name in zip(found, names, strict=True)
    )
    return names if is_in_order else None


def through_arrow(frame: Any, enrich: Callable[[pa.Table, bool], object]) -> Any:
    """Enriches a frame as Arrow, and returns the same kind. `enrich` is told whether to number the rows."""
    if is_instance(frame, "pandas", "DataFrame"):
        columns = _columns(frame) or {}
        events = pa.table({str(name): _to_event_column(values) for name, values in columns.items()})
        return _like_pandas(pa.table(enrich(events, True)), frame, events)
    result = pa.table(enrich(pa.table(to_stream(frame)), False))
    if is_instance(frame, "polars", "DataFrame") or is_instance(frame, "polars", "LazyFrame"):
        converted = sys.modules["polars"].from_arrow(result, rechunk=False)
        return converted.lazy() if is_instance(frame, "polars", "LazyFrame") else converted
    if isinstance(frame, pa.RecordBatch):
        return pa.record_batch([column.combine_chunks() for column in result.columns], schema=result.schema)
    return result


def _to_event_column(values: Any) -> "pa.Array | pa.ChunkedArray":
    try:
        column = to_array(values.astype(values.cat.categories.dtype) if _has_zoned_categories(values) else values)
    except (pa.ArrowException, TypeError):
        column = None
    if column is None or getattr(getattr(column.type, "value_type", column.type), "extension_name", "").startswith(
        "pandas."
    ):
        return pa.StructArray.from_arrays([np.arange(len(values))], fields=list(_OPAQUE))
    return column


def _has_zoned_categories(values: Any) -> bool:
    """pyarrow drops their zone."""
    return hasattr(values, "cat") and getattr(values.cat.categories, "tz", None) is not None


def _to_values(column: pa.ChunkedArray) -> Any:
    """Integers and booleans get nullable dtypes, so that a null never makes them floats or objects."""
    import pandas as pd

    def nullable(kind: pa.DataType) -> object:
        if pa.types.is_integer(kind):
            return pd.api.types.pandas_dtype(f"{'' if pa.types.is_signed_integer(kind) else 'U'}Int{kind.bit_width}")
        return pd.BooleanDtype() if pa.types.is_boolean(kind) else None

    plain = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    # A copy, because pyarrow may hand over its own read-only memory.
    return plain.to_pandas(types_mapper=nullable, integer_object_nulls=True).copy()


def _like_pandas(result: pa.Table, frame: Any, events: pa.Table) -> Any:
    """Rows keep their index labels, and the columns that passed through are the frame's own."""
    import pandas as pd

    rows = None
    if result.column_names[-1] == ROW_NUMBER:
        rows = result[ROW_NUMBER].to_numpy().astype(np.intp)
        result = result.drop_columns(ROW_NUMBER)
    keeps_all = rows is not None and np.array_equal(rows, np.arange(len(frame)))
    labels = {str(label): label for label in frame.columns}
    columns = {}
    for name, column in zip(result.column_names, result.columns, strict=True):
        label = labels.get(name, name)
        is_comparable = rows is not None and name in events.schema.names and events[name].type == column.type
        if column.type == _OPAQUE and name not in labels and name not in events.schema.names:
            raise TypeError(f"`{name}` renames a column that Arrow cannot hold\nhint: rename it in pandas")
        if column.type == _OPAQUE and name in labels:
            columns[label] = frame[label].take(column.combine_chunks().field(0).to_numpy()).reset_index(drop=True)
        elif not (is_comparable and column.equals(events[name] if keeps_all else events[name].take(rows))):
            columns[label] = _to_values(column)
        elif name in labels:
            columns[label] = frame[label].take(rows).reset_index(drop=True)
    converted = pd.DataFrame(columns, index=pd.RangeIndex(len(result)), copy=False)
    return converted if rows is None else converted.set_axis(frame.index.take(rows))
