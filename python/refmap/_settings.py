"""The settings of a table, as in a pipeline file's `[tables.NAME]`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict


class IndexSettings(TypedDict, total=False):
    key: str | Sequence[str]
    asof: str
    range: Sequence[str]
    cidr: str
    prefix: str
    bounds: Literal["[]", "[)", "(]", "()"]
    overlaps: Literal["fail", "narrowest", "first", "last"]
    duplicates: Literal["fail", "first", "last", "all"]
    normalize: Sequence[Literal["trim", "case", "zeros", "nfc", "nfkc"]]


class RowSettings(IndexSettings, total=False):
    indexes: Mapping[str, IndexSettings]
    checks: Mapping[str, Any]
    keep: int


class TableSettings(RowSettings, total=False):
    query: str
    types: Mapping[str, str]
    columns: Sequence[str]
    header: bool
    skip: int
    delimiter: str
    quote: str
    escape: str
    comment: str
    nulls: Sequence[str]
    encoding: str
    decimal: Literal[".", ","]
    day_first: bool
    date_format: str
    sheet: str
    partitions: bool
    max_bad_rows: int


def to_definition(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {setting: value for setting, value in settings.items() if value is not None}
