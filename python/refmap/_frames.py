"""Lists, NumPy, pandas and Polars to Arrow, and back. Neither pandas nor Polars is imported unless the user has."""

import os
import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from ._native import ROW_NUMBER
from .errors import KeyTypeError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


def is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def to_paths(paths: object) -> list[str] | None:
    """None if these are not paths."""
    each: Sequence[Any] = paths if isinstance(paths, list | tuple) else [paths]
    return [os.fspath(path) for path in each] if all(isinstance(path, str | os.PathLike) for path in each) else None


def to_array(values: Any) -> "pa.Array | pa.ChunkedArray":
    """One column. None, NaN and NaT are null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "polars", "Series"):
        return pa.chunked_array(values)
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        # Integers past 63 bits, which are still exact as decimals.
        return pa.array([None if value is None else Decimal(value) for value in values])


def to_table(frame: Any) -> pa.Table:
    if is_instance(frame, "pandas", "DataFrame"):
        return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    if is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if isinstance(frame, Mapping):
        return pa.table({name: to_array(values) for name, values in frame.items()})
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(f"expected a pandas, Polars or Arrow frame, or a dict of columns, not {type(frame).__name__}")
    return pa.table(frame)


def to_stream(frame: Any) -> object:
    """Rows to load. A stream stays one, so that it need not fit in memory, and a named pandas index becomes columns."""
    if is_instance(frame, "pandas", "DataFrame"):
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        return to_table(frame.reset_index(levels) if levels else frame)
    return frame if hasattr(frame, "__arrow_c_stream__") else to_table(frame)


def to_keys(keys: Any, key: Sequence[str]) -> pa.Table:
    """A column for each part of `key`."""
    if isinstance(keys, str | bytes):
        raise KeyTypeError("`lookup` takes many keys\nhint: put this one in a list, or use `table[key]`")
    if isinstance(keys, Mapping) or hasattr(keys, "columns"):
        names = list(keys) if isinstance(keys, Mapping) else getattr(keys, "column_names", None) or list(keys.columns)
        parts = [keys[name] for name in _key_columns(names, key)]
    elif is_instance(keys, "pandas", "MultiIndex"):
        return to_keys(keys.to_frame(), key)
    elif isinstance(keys, np.ndarray) and keys.ndim == 2:
        parts = list(keys.T)
    elif len(key) > 1:
        rows = [row or (None,) * len(key) for row in keys]
        if any(not isinstance(row, tuple | list) or len(row) != len(key) for row in rows):
            raise KeyTypeError(f"the key is ({', '.join(key)}), so pass a frame, or tuples of {len(key)} values")
        parts = [[row[part] for row in rows] for part in range(len(key))]
    else:
        parts = [keys]
    try:
        return pa.table([to_array(part) for part in parts], names=[str(part) for part in range(len(parts))])
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise KeyTypeError(f"the keys are not all of one type: {error}") from error


def _key_columns(names: list[Any], key: Sequence[str]) -> list[Any]:
    """The frame's columns that are named as the key's or, if their order cannot mislead, all of them."""
    folded = [str(name).lower() for name in names]
    found = [
        part if part in names else names[folded.index(part.lower())] if folded.count(part.lower()) == 1 else None
        for part in key
    ]
    if None not in found:
        return found
    if len(names) == len(key) and all(match in (None, name) for match, name in zip(found, names, strict=True)):
        return names
    raise KeyTypeError(
        f"the key is ({', '.join(key)}), and the frame has ({', '.join(map(str, names))})\nhint: rename its columns"
    )


def _to_series(column: pa.ChunkedArray) -> Any:
    """Integers and booleans get nullable dtypes, so that a null never makes them floats or objects."""
    import pandas as pd

    def nullable(kind: pa.DataType) -> object:
        if pa.types.is_integer(kind):
            return pd.api.types.pandas_dtype(f"{'' if pa.types.is_signed_integer(kind) else 'U'}Int{kind.bit_width}")
        return pd.BooleanDtype() if pa.types.is_boolean(kind) else None

    return column.to_pandas(types_mapper=nullable, integer_object_nulls=True)


def like(result: pa.Table, frame: Any, events: pa.Table) -> Any:
    """`result` as the kind of frame that `frame` is. `events` is that frame as Arrow."""
    if is_instance(frame, "pandas", "DataFrame"):
        return _like_pandas(result, frame, events)
    if is_instance(frame, "polars", "DataFrame") or is_instance(frame, "polars", "LazyFrame"):
        converted = sys.modules["polars"].from_arrow(result, rechunk=False)
        return converted.lazy() if is_instance(frame, "polars", "LazyFrame") else converted
    if isinstance(frame, pa.RecordBatch):
        return pa.record_batch([column.combine_chunks() for column in result.columns], schema=result.schema)
    return result


def _like_pandas(result: pa.Table, frame: Any, events: pa.Table) -> Any:
    """Rows keep their index labels, and the frame's own columns their dtypes."""
    import pandas as pd

    index = None
    if result.column_names[-1] == ROW_NUMBER:
        index = frame.index.take(result[ROW_NUMBER].to_numpy().astype(np.intp))
        result = result.drop_columns(ROW_NUMBER)
    own = {field: dtype for field, dtype in zip(events.schema, frame.dtypes, strict=True)}
    columns = {}
    for field, column in zip(result.schema, result.columns, strict=True):
        series, dtype = _to_series(column), own.get(field)
        holds_nulls = not isinstance(dtype, np.dtype) or dtype.kind not in "iub"
        is_restorable = (
            dtype is not None and not pa.types.is_dictionary(field.type) and (holds_nulls or not column.null_count)
        )
        columns[field.name] = series.astype(dtype) if is_restorable else series
    converted = pd.DataFrame(columns, copy=False)
    return converted if index is None else converted.set_axis(index)
