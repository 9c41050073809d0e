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
    DataError,
    GoneError,
    KeyTypeError,
    NoSpaceError,
    NotFoundError,
    PipelineError,
    RefmapError,
    SealedError,
    TableNotFoundError,
)

__all__ = [
    "Array", "ArrayBusyError", "ArrayExistsError", "DataError", "GoneError", "KeyTypeError", "NoSpaceError",
    "NotFoundError", "Pipeline", "PipelineError", "Prepared", "RefmapError", "Report", "SealedError", "StageReport",
    "Store", "Table", "TableNotFoundError", "__version__", "open",
]  # fmt: skip

if TYPE_CHECKING:
    from ._array import Array
    from ._pipeline import Pipeline, Report, StageReport
    from ._prepared import Prepared
    from ._store import Store, open
    from ._table import Table
else:
    _MODULES = {
        "Array": "._array", "Pipeline": "._pipeline", "Report": "._pipeline", "StageReport": "._pipeline",
        "Prepared": "._prepared", "Store": "._store", "open": "._store", "Table": "._table",
    }  # fmt: skip

    # These import pyarrow and NumPy, which would triple the time that the `refmap` command takes to start.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'refmap' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
