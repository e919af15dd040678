"""What differs between two runs of a report: the figures, and then what they were built on."""

from typing import ClassVar, Literal

from pydantic import Field

from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.reports import ListedReport, ReportId
from karhutla_dq.strict import Strict

RowChangeKind = Literal["changed", "added", "removed"]
RuleVerdict = Literal["passed", "failed"]
CauseKind = Literal["parameter", "file", "table", "sql", "rule", "waiver", "access"]


class FigureChange(Reply):
    """Values are text with every digit, or None for NULL."""

    column: str
    old: str | None
    new: str | None
    difference: str | None = None
    """New minus old, exactly, if both are numbers."""


class RowChange(Reply):
    change: RowChangeKind
    key: dict[str, str | None]
    figures: list[FigureChange]
    """Those that changed, or all of a row that was added or removed."""


class ResultDiff(Reply):
    """The rows of one result that differ. Their order is not compared."""

    sheet: str | None
    """None for the report's own query."""
    key: list[str] = Field(default=[])
    numbers: list[str] = Field(default=[])
    """The other columns that hold numbers in both runs."""
    added_columns: list[str] = Field(default=[])
    removed_columns: list[str] = Field(default=[])
    counts: dict[RowChangeKind, int] = Field(default={})
    rows: list[RowChange] = Field(default=[])
    """The first of them, by key."""


class Cause(Reply):
    """One thing behind the figures that differs. `old` or `new` is None where that run did not have it."""

    kind: CauseKind
    subject: str
    old: str | None
    new: str | None
    verdicts: tuple[RuleVerdict, RuleVerdict] | None = Field(default=None, exclude_if=lambda both: both is None)
    """For a rule that is the same in both runs: its old and its new verdict."""


class ReportDiff(Reply):
    old: ListedReport
    new: ListedReport
    figures_differ: bool
    results: list[ResultDiff]
    """Only those that differ."""
    causes: list[Cause]
    notes: list[str]
    """What could not be compared."""


class DiffReports(Strict, Action[ReportDiff]):
    """[Compares two runs of a report](signoff.md#what-changed): figures by key, then files, tables, SQL and rules."""

    action: ClassVar = "dq_report_diff"
    needs: ClassVar = "the right to fetch both"

    name: ReportName
    old_id: ReportId
    new_id: ReportId
    limit: int = Field(default=100, ge=1, le=10_000)
