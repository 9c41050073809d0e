"""Users' vectorized functions, adapted to pipelines, which need a result's type before they have any rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ._columns import to_array

UserFunction = Callable[..., Any] | tuple[Callable[..., Any], "pa.DataType | str | type"]

_DECLARE = "hint: declare its type, as `functions={'name': (function, pyarrow.float64())}`"


class Function:
    def __init__(self, given: UserFunction) -> None:
        self._function, declared = given if isinstance(given, tuple) else (given, None)
        if not callable(self._function):
            raise TypeError(f"{self._function!r} is not a function")
        self._declared = None if declared is None else _to_type(declared)
        self._inferred: dict[tuple[pa.DataType, ...], pa.DataType] = {}

    def result_type(self, arguments: Sequence[object]) -> pa.DataType:
        if not arguments:
            raise TypeError("it needs at least one column as an argument")
        if self._declared is not None:
            return self._declared
        types = tuple(pa.field(argument).type for argument in arguments)
        if types not in self._inferred:
            self._inferred[types] = self._infer(types)
        return self._inferred[types]

    def _infer(self, types: tuple[pa.DataType, ...]) -> pa.DataType:
        """Calls the function on no rows or, if that shows nothing, on one row of zeros."""
        with suppress(Exception):
            empty = self._function(*(pa.array([], kind) for kind in types))
            # NumPy calls an empty list floats, whatever it would have held.
            if isinstance(empty, pa.Array | pa.ChunkedArray) and not pa.types.is_null(empty.type):
                return empty.type
        try:
            found = to_array(self._function(*map(_zero, types))).type
        except Exception as error:
            raise TypeError(f"trying it on a row of zeros, to learn its type, raised {error!r}\n{_DECLARE}") from error
        if pa.types.is_null(found):
            raise TypeError(f"it gave only null for a row of zeros, so its type is unknown\n{_DECLARE}")
        return found

    def __call__(self, arguments: list[pa.Array]) -> pa.Array:
        expected = self.result_type([argument.type for argument in arguments])
        result = to_array(self._function(*arguments))
        # A copy, since the function may fill the same buffer again for the next batch.
        result = pa.concat_arrays(getattr(result, "chunks", [result]))
        if result.null_count == len(result):
            return pa.nulls(len(result), expected)
        if result.type == expected:
            return result
        is_number = [pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (result.type, expected)]
        with suppress(pa.ArrowException):
            converted = result.cast(expected)
            if self._declared is not None and pa.types.is_floating(expected) and all(is_number):
                return converted
            if (self._declared is not None or all(is_number)) and converted.cast(result.type).equals(result):
                return converted
        raise TypeError(f"it returned {result.type} that does not fit {expected}\n{_DECLARE}")


def _to_type(declared: Any) -> pa.DataType:
    if isinstance(declared, pa.DataType):
        return declared
    return pa.type_for_alias(declared) if isinstance(declared, str) else pa.from_numpy_dtype(declared)


def _zero(kind: pa.DataType) -> pa.Array:
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return pa.array(["0"]).cast(kind)
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return pa.nulls(1, kind)
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(kind.bit_width))])
