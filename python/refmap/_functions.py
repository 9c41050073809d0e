"""Users' vectorized functions, adapted to pipelines, which need a result's type before they have any rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ._frames import to_array

UserFunction = Callable[..., Any] | tuple[Callable[..., Any], "pa.DataType | str"]

_DECLARE = "hint: declare its type, as `functions={'name': (function, pyarrow.float64())}`"


class Function:
    def __init__(self, given: UserFunction) -> None:
        self._function, declared = given if isinstance(given, tuple) else (given, None)
        if not callable(self._function):
            raise TypeError(f"{self._function!r} is not a function")
        self._declared = pa.type_for_alias(declared) if isinstance(declared, str) else declared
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
        result = result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result
        if result.type == expected:
            return result
        converted = None
        with suppress(pa.ArrowException):
            converted = result.cast(expected)
        changes_kind = pa.types.is_boolean(expected) or pa.types.is_string(expected) != pa.types.is_string(result.type)
        is_guess_wrong = self._declared is None and changes_kind and result.null_count < len(result)
        if converted is None or is_guess_wrong:
            raise TypeError(f"it returned {result.type} that does not fit {expected}\n{_DECLARE}")
        return converted


def _zero(kind: pa.DataType) -> pa.Array:
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return pa.array(["0"]).cast(kind)
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return pa.nulls(1, kind)
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(kind.bit_width))])
