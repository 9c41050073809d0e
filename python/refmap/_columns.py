"""Python values and columns to Arrow, exactly. Neither pandas nor Polars is imported unless the user has."""

import datetime as dt
import json
import math
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from .errors import KeyTypeError

Params = Mapping[str, object]


def is_instance(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, float | np.floating | np.datetime64) and bool(value != value)


def to_array(values: Any) -> "pa.Array | pa.ChunkedArray":
    """One column. None, NaN and NaT are null."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_instance(values, "polars", "Series"):
        if values.dtype.is_object():
            raise TypeError(f"the column {values.name!r} holds Python objects, which Arrow cannot")
        return pa.chunked_array(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        unit = np.datetime_data(values.dtype)[0]
        values = values.astype(
            {"Y": "M8[D]", "M": "M8[D]", "W": "M8[D]", "h": "M8[s]", "m": "M8[s]"}.get(unit, values.dtype), copy=False
        )
    if dtype is None or dtype == np.dtype(object):
        values = values if hasattr(values, "__len__") else list(values)
        if isinstance(next((value for value in values if not is_missing(value)), None), dt.date | np.datetime64):
            return _moments(list(values))
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        # Integers past 63 bits, which are still exact as decimals.
        return pa.array([None if is_missing(value) else Decimal(value) for value in values])


def _moments(values: list[Any]) -> pa.Array:
    """pyarrow would take the type from the first, and cut the times and nanoseconds of the rest to fit it."""
    present = [value for value in values if not is_missing(value)]
    if len({getattr(value, "tzinfo", None) is None for value in present}) > 1:
        raise KeyTypeError("some of these times have a zone, and some have none\nhint: give them all one")
    if all(type(value) is dt.date for value in present):
        return pa.array(values, pa.date32(), from_pandas=True)
    if all(isinstance(value, np.datetime64) for value in present):
        return to_array(np.array([None if is_missing(value) else value for value in values], "M8"))
    values = [dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value for value in values]
    unit = "ns" if any(getattr(value, "nanosecond", 0) for value in present) else "us"
    zone = pa.scalar(present[0]).type.tz if isinstance(present[0], dt.datetime) else None
    return pa.array(values, pa.timestamp(unit, zone), from_pandas=True)


def to_key_part(values: Any) -> "pa.Array | pa.ChunkedArray":
    """One part of some keys."""
    try:
        part = to_array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise KeyTypeError(f"the keys are not all of one type: {error}") from error
    if getattr(part.type, "extension_name", "").startswith("pandas."):
        raise KeyTypeError(
            f"a {part.type.extension_name} cannot be a key\nhint: convert it to a date, a number or text"
        )
    # pandas calls a column of missing values floats, whatever they would have been.
    return pa.nulls(len(part)) if part.null_count == len(part) else part


def to_key(value: object) -> "pa.Array | pa.ChunkedArray":
    return to_key_part([value])


def to_settings(params: Params | None) -> str:
    """Parameters as the JSON pairs of name and value that the native module takes."""
    return json.dumps([(name, _to_param(name, value)) for name, value in (params or {}).items()])


def to_params(params: Params | None) -> str:
    return json.dumps({name: _to_param(name, value) for name, value in (params or {}).items()})


def _to_param(name: str, value: Any) -> object:
    if is_missing(value):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, str | bool) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    if isinstance(value, bytes):
        return {"text": value.hex(), "arrow_type": "Binary"}
    if not isinstance(value, int | float | Decimal | dt.date | dt.time | np.datetime64):
        raise TypeError(
            f"the parameter `{name}` is a {type(value).__name__}, and must be one number, text, bytes or time"
        )
    array = to_array([value])
    kind, text = array.type, array.cast(pa.string())[0].as_py()
    if pa.types.is_decimal(kind):
        return {
            "text": f"{array[0].as_py():f}",
            "arrow_type": f"Decimal{kind.bit_width}({kind.precision}, {kind.scale})",
        }
    if pa.types.is_timestamp(kind):
        zone = ', "UTC"' if kind.tz else ""
        return {"text": text, "arrow_type": f"Timestamp({kind.unit.replace('u', 'µ')}{zone})"}
    return {"text": text, "arrow_type": {pa.date32(): "Date32", pa.float64(): "Float64"}.get(kind, "Time64(µs)")}
