"""Reference tables, their indexes and large arrays, held once for every process on a machine.

store = refmap.open("store")
store.load("customers", "customers.csv", key="customer_id")
store.table("customers")["C-17"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._native import VERSION as __version__
from .errors import (
    ArrayBusyError,
    ArrayExistsError,
    AuthError,
    DataError,
    GoneError,
    KeyTypeError,
    LimitError,
    NoSpaceError,
    NotFoundError,
    PipelineError,
    RefmapError,
    SealedError,
    TableNotFoundError,
    UnavailableError,
)

__all__ = [
    "Array", "ArrayBusyError", "ArrayExistsError", "AuthError", "DataError", "GoneError", "KeyTypeError", "LimitError",
    "NoSpaceError", "NotFoundError", "Pipeline", "PipelineError", "PortablePipeline", "Prepared", "RefmapError",
    "RemoteArray", "RemotePipeline", "RemoteStore", "Report", "SealedError", "StageReport", "Store", "Table",
    "TableNotFoundError", "UnavailableError", "__version__", "connect", "open", "portable",
]  # fmt: skip

if TYPE_CHECKING:
    from ._array import Array
    from ._pipeline import Pipeline
    from ._portable import PortablePipeline, portable
    from ._prepared import Prepared
    from ._remote import RemotePipeline, RemoteStore, connect
    from ._remote_array import RemoteArray
    from ._report import Report, StageReport
    from ._store import Store, open
    from ._table import Table
else:
    _MODULES = {
        "Array": "._array", "Pipeline": "._pipeline", "Report": "._report", "StageReport": "._report",
        "Prepared": "._prepared", "Store": "._store", "open": "._store", "Table": "._table",
        "RemoteArray": "._remote_array", "RemotePipeline": "._remote", "RemoteStore": "._remote", "connect": "._remote",
        "PortablePipeline": "._portable", "portable": "._portable",
    }  # fmt: skip

    # These import pyarrow and NumPy, which would triple the time that the `refmap` command takes to start.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'refmap' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
