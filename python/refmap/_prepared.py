"""A value that is written once, and mapped by every process that is handed it."""

import io
import pickle
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import pyarrow as pa

from . import _native
from ._columns import is_instance

T = TypeVar("T")


class _Pickler(pickle.Pickler):
    """Keeps out of band what would otherwise be copied into the pickle: strided arrays, datetimes, Polars frames."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject and value.nbytes:
            array = np.asarray(value, dtype=value.dtype.newbyteorder("="), order="C")
            return _to_array, (pickle.PickleBuffer(array.reshape(-1).view(np.uint8).data), array.dtype, array.shape)
        if is_instance(value, "polars", "DataFrame") and not any(
            kind.is_object() or "128" in str(kind) for kind in value.dtypes
        ):
            return type(value), (pa.table(value),)
        # A slice would otherwise bring the whole of its buffers.
        if isinstance(value, pa.Array) and value.get_total_buffer_size() > 2 * value.nbytes + 4096:
            return pa.concat_arrays([value]).__reduce__()
        return NotImplemented


def _to_array(memory: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    return np.frombuffer(memory, dtype).reshape(shape)


class Prepared(Generic[T]):
    """A handle to a shared value. It pickles to about a hundred bytes, whatever the value's size.

    The value lasts until the handle that `Store.prepare` returned is closed or deleted. Copies of the handle own
    nothing, and what `get` has returned stays valid regardless.
    """

    def __init__(self, store: str, id: str, owned: _native.Blob | None = None) -> None:
        self._store, self._id, self._owned = store, id, owned

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._store, self._id)

    def get(self) -> T:
        """The value. Its NumPy and Arrow arrays are read-only views of the shared copy."""
        pickled, *buffers = _native.Store(self._store).shared(self._id)
        return cast(T, pickle.loads(pickled, buffers=buffers))

    def close(self) -> None:
        self._owned = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<refmap.Prepared {self._id} in {self._store}>"


def prepare(store: _native.Store, value: T) -> Prepared[T]:
    blob = store.share(to_arrays(to_parts(value)))
    return Prepared(str(store.path), blob.id, blob)


def to_arrays(parts: list[pa.Buffer]) -> list[pa.Array]:
    return [pa.Array.from_buffers(pa.uint8(), part.size, [None, part]) for part in parts]


def to_parts(value: object) -> list[pa.Buffer]:
    """The value's pickle, and then its buffers."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        raise TypeError(
            "an array of Python objects cannot be shared\nhint: convert it, as with `pyarrow.array(values)`"
        )
    pickled = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(pickled, protocol=5, buffer_callback=buffers.append).dump(value)
    return [pa.py_buffer(part) for part in [pickled.getbuffer(), *(buffer.raw() for buffer in buffers)]]
