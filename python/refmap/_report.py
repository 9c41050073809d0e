"""What a job did."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self


@dataclass(frozen=True)
class StageReport:
    number: int
    kind: Literal["lookup", "fallback", "filter"]
    subject: str
    """The table, or the condition."""
    rows: int
    skipped: int
    matched: int
    missed: int
    null_keys: int
    invalid_keys: int
    missed_earlier: dict[str, int]
    """Rows whose key is null because of an earlier miss, by the number of the stage to blame."""
    added: int
    dropped: int
    rejected: int
    seconds: float
    causes: list[str] = field(default_factory=list)
    missed_keys: list[tuple[str, int]] = field(default_factory=list)

    @property
    def passed(self) -> int:
        """The rows that a lookup matched, or that a filter kept."""
        return self.rows - self.dropped if self.kind == "filter" else self.matched


@dataclass(frozen=True)
class Report:
    snapshot: str
    rows_in: int
    rows_added: int
    rows_dropped: int
    rows_rejected: int
    rows_unreadable: int
    rows_out: int
    outputs: list[Path]
    stages: list[StageReport]

    @classmethod
    def from_json(cls, report: dict[str, Any]) -> Self:
        """From the contents of a `_report.json`."""
        stages = [StageReport(**_known(StageReport, stage)) for stage in report["stages"] if stage["kind"] != "derive"]
        return cls(**_known(cls, report | {"outputs": [Path(path) for path in report["outputs"]], "stages": stages}))

    def __repr__(self) -> str:
        lines = [f"{self.rows_in:,} events in, {self.rows_out:,} rows out, in {len(self.outputs):,} file(s)"]
        for stage in self.stages:
            lines.append(
                f"{stage.number:>4}. {stage.kind} {stage.subject}: {stage.passed:,} of {stage.rows - stage.skipped:,}"
            )
            lines += [f"        {cause}" for cause in stage.causes]
        return "\n".join(lines)


def _known(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    return {known.name: values[known.name] for known in fields(kind) if known.name in values}
