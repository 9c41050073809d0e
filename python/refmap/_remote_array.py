"""An array on a server. NumPy indexes become runs of bytes."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ._array import parse_dtype

if TYPE_CHECKING:
    from ._remote import RemoteStore

_RUN_BYTES = 1 << 20


class RemoteArray:
    """Index it as a NumPy array: reading gives a copy, and assigning writes on the server."""

    def __init__(self, store: "RemoteStore", status: dict[str, Any]) -> None:
        self._store, self._target = store, {"array": status["name"], "id": status["id"]}
        self.name: str = status["name"]
        self.shape: tuple[int, ...] = tuple(status["shape"])
        self.dtype = parse_dtype(status["dtype"])

    @property
    def sealed(self) -> bool:
        return bool(self._store._action("describe_array", self._target)["sealed"])

    def __len__(self) -> int:
        return self.shape[0]

    def _block(self, index: Any) -> tuple[int, tuple[int, ...]] | None:
        """The first element and the shape, if the index picks whole rows that are next to each other."""
        if index is ...:
            return 0, self.shape
        if self.shape and isinstance(index, slice) and index.step in (None, 1):
            rows = range(self.shape[0])[index]
            return rows.start * math.prod(self.shape[1:]), (len(rows), *self.shape[1:])
        return None

    def _positions(self, index: Any) -> npt.NDArray[np.int64]:
        """Where each element that the index picks is, in C order."""
        found = np.broadcast_to(np.int64(0), self.shape)[index]
        for axis, grid in enumerate(np.indices(self.shape, np.int64, sparse=True)):
            found = found + np.broadcast_to(grid, self.shape)[index] * math.prod(self.shape[axis + 1 :])
        return np.asarray(found)

    def _read(self, first: int, count: int) -> npt.NDArray[Any]:
        span = [first * self.dtype.itemsize, (first + count) * self.dtype.itemsize]
        runs = pa.table(self._store._remote.read(json.dumps({**self._target, "bytes": span})))
        return np.frombuffer(bytearray().join(run.as_buffer() for run in runs["data"]), self.dtype)

    def __getitem__(self, index: Any) -> Any:
        if block := self._block(index):
            return self._read(block[0], math.prod(block[1])).reshape(block[1])
        positions = self._positions(index)
        first, last = (int(positions.min()), int(positions.max())) if positions.size else (0, -1)
        return self._read(first, last + 1 - first)[positions - first]

    def __setitem__(self, index: Any, value: Any) -> None:
        block, size = self._block(index), self.dtype.itemsize
        positions = np.array(block[0]) if block else self._positions(index)
        values = np.empty(block[1] if block else positions.shape, self.dtype)
        values[...] = value
        if not values.size:
            return
        # A run ends where the elements stop being neighbours, or where it grows too long for a message.
        flat = positions.reshape(-1)
        breaks = np.flatnonzero(np.diff(flat) != 1) + 1
        starts = np.union1d(breaks, np.arange(0, values.size, max(1, _RUN_BYTES // size)))
        offsets = (flat[0] + starts if block else flat[starts]) * size
        buffers = [
            None,
            pa.py_buffer(np.append(starts, values.size) * size),
            pa.py_buffer(values.reshape(-1).view(np.uint8)),
        ]
        runs = pa.table({"offset": offsets, "data": pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)})
        self._store._remote.write(json.dumps(self._target), pa.Table.from_batches(runs.to_batches(1024)))

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.asarray(self[...], dtype)

    def seal(self, timeout: float = 10.0) -> npt.NDArray[Any]:
        """Makes the array durable and unchangeable, and returns a read-only copy of it."""
        self._store._action("seal_array", {**self._target, "timeout": timeout})
        whole = np.asarray(self)
        whole.flags.writeable = False
        return whole

    def __repr__(self) -> str:
        return f"<refmap.RemoteArray {self.name}: shape {self.shape}, {self.dtype}>"
