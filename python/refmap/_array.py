"""An n-dimensional array that many processes write in place."""

import ast
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from . import _native
from .errors import SealedError

_MAX_DIMENSIONS = 32


class Array:
    """A named array in the store. Index it as a NumPy array: reading gives a copy, and assigning writes in place.

    Writes to different elements never disturb each other. Writes to the same element at the same time leave a mixture
    of their bytes, and `array[i] += 1` is a read and then a write.
    """

    def __init__(self, store: Path, array: _native.Array) -> None:
        self._store, self._array = store, array
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.dtype = parse_dtype(array.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (str(self._store), self.name, self._array.id)

    @property
    def name(self) -> str:
        return self._array.name

    @property
    def path(self) -> Path:
        """The Arrow IPC file."""
        return self._array.path

    @property
    def nbytes(self) -> int:
        return self._wrap(self._array.read()).nbytes

    @property
    def sealed(self) -> bool:
        return self._array.is_sealed()

    def _wrap(self, memory: _native.Memory) -> npt.NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memoryview(memory))

    def __len__(self) -> int:
        return len(self._wrap(self._array.read()))

    def __getitem__(self, index: Any) -> Any:
        found = self._wrap(self._array.read())[index]
        return found.copy() if isinstance(found, np.ndarray | np.void) and not found.flags.owndata else found

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array.write(lambda memory: self._wrap(memory).__setitem__(index, value))

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        """A copy or, once the array is sealed, a read-only view."""
        if copy is None and not self.sealed:
            copy = True
        return np.array(self._wrap(self._array.read()), dtype=dtype, copy=copy)

    def view(self) -> npt.NDArray[Any]:
        """The array itself, writable. It cannot be sealed until this view, and every slice of it, is deleted.

        Once the array is sealed, the view is read-only.
        """
        try:
            return self._wrap(self._array.view())
        except SealedError:
            return self._wrap(self._array.read())

    def seal(self, timeout: float = 10.0) -> npt.NDArray[Any]:
        """Makes the array durable and unchangeable, and returns a read-only view of it.

        Waits up to `timeout` seconds for writable views to go, and then names the processes that hold one.
        """
        self._array.seal(timeout)
        return self._wrap(self._array.read())

    def __repr__(self) -> str:
        return f"<refmap.Array {self.name}: shape {self.shape}, {self.dtype}, {self.nbytes:,} bytes>"


def describe(shape: int | Sequence[int], dtype: npt.DTypeLike) -> tuple[str, int, list[int]]:
    """An array's dtype, item size and shape, as the store has them."""
    kind = np.dtype(dtype)
    if kind.hasobject or not kind.itemsize:
        raise TypeError(
            f"an array of {kind} has no fixed size\nhint: use a number, a date, or text of a set length such as 'U16'"
        )
    lengths = [
        operator.index(length) for length in (shape if isinstance(shape, Sequence | np.ndarray) else [shape])
    ] + list(kind.shape)
    if len(lengths) > _MAX_DIMENSIONS or not all(0 <= length < 2**63 for length in lengths):
        raise ValueError(f"{shape} is not a shape: give up to {_MAX_DIMENSIONS} lengths, none negative")
    kind = kind.base.newbyteorder("=")
    return str(dtype_to_descr(kind)), kind.itemsize, lengths


def parse_dtype(text: str) -> np.dtype[Any]:
    described: Any = ast.literal_eval(text) if text.startswith("[") else text
    return descr_to_dtype(described)


def _reopen(store: str, name: str, id: str) -> Array:
    return Array(Path(store), _native.Store(store).array(name, id))
