"""How a process on any machine gets the tables that a handle names."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import _native
from ._frames import PathLike
from .errors import GoneError


@dataclass(frozen=True)
class Fleet:
    """Where hosts pull from, and where they keep what they pull."""

    source: str | None = None
    token: str | None = field(default=None, repr=False)
    tls_ca: bytes | None = field(default=None, repr=False)
    store: str | None = None
    """By default, each host's `REFMAP_STORE`, else the nearest `.refmap`."""

    def store_with(self, versions: dict[str, str]) -> _native.Store:
        """This host's store, holding these versions. However many processes ask, each is fetched once."""
        store = _native.Store(self.store)
        with suppress(GoneError):
            for name, version in versions.items():
                store.table(name, version)
            return store
        if self.source is None:
            raise GoneError(
                f"the store {store.path} lacks these versions of {', '.join(versions)}\n"
                "hint: give `source`, the URL of a `refmap serve` or of a `refmap push` that has them"
            )
        store.pull(self.source, self.token, self.tls_ca, json.dumps({"versions": versions}), False, False)
        return store


# Set in a worker, so that handles from another machine resolve there.
fleet: Fleet | None = None


def read_authority(tls_ca: PathLike | None) -> bytes | None:
    """The file's contents, which travel with a handle to machines that lack the file."""
    return None if tls_ca is None else Path(tls_ca).read_bytes()
