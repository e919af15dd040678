"""Actions on reports: issuing one, listing them, and fetching their files."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StringConstraints

from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.actions import Action, Count, Reply
from karhutla_dq.strict import Strict

ReportId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
Explanation = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
ReportState = Literal["draft", "rejected", "replaced", "released"]
"""`replaced` is a draft that has a newer one for the same parameters. Only the warehouse can know that."""


class ReportRow(Reply):
    """The row that `CALL karhutla_report_run` gives."""

    report_id: str
    name: str
    snapshot_id: str
    rows: int
    location: str
    """Its folder, within the archive."""
    result_sha256: str
    manifest_sha256: str


class IssuedReport(ReportRow):
    state: ReportState
    awaiting: tuple[str, ...] = ()
    """For a draft, each role whose holder can give an approval that it still needs."""
    period: str | None = None
    supersedes: str | None = None
    """The id of the released report that it restates."""


class ListedReport(IssuedReport):
    run_by: str
    issued_at: datetime
    approvers: tuple[str, ...] = ()
    reason: str | None = None
    superseded_by: str | None = None
    """The id of the report that restated it, or of the draft that replaced it."""


class IssueReport(Strict, Action[IssuedReport]):
    """Issues a report, as a draft if it has `approvers`. To restate an approved one takes a `reason`."""

    action: ClassVar = "dq_report_run"
    needs: ClassVar = "one of the report's roles"

    name: str
    parameters: dict[str, Any] = Field(default={})
    reason: Explanation | None = None


class DamagedReport(Reply):
    """A run whose manifest is missing, or is not the one that was signed."""

    report_id: str
    name: str
    location: str
    run_by: str | None
    """By the audit trail. None if that does not have the run."""
    damaged: str
    """What is wrong with it."""


class IssuedOnce(Reply):
    new: bool
    report: ListedReport


class IssueOnce(Strict, Action[IssuedOnce]):
    """Issues a report, unless the caller has it on the same snapshots, or its approvers have the same figures."""

    action: ClassVar = "dq_report_once"
    needs: ClassVar = "one of the report's roles"

    name: ReportName
    parameters: dict[str, Any] = Field(default={})


class ReportList(Reply):
    reports: list[ListedReport | DamagedReport]


class ListReports(Strict, Action[ReportList]):
    """Lists the reports that the caller issued or is an approver of, newest first. An `auditor` gets all."""

    action: ClassVar = "dq_reports"

    name: ReportName | None = None
    limit: int = Field(default=50, ge=1, le=10_000)


class ReportPiece(Reply):
    files: list[str] | None = Field(default=None, exclude_if=lambda files: files is None)
    content: str | None = Field(default=None, exclude_if=lambda content: content is None)
    more: bool | None = Field(default=None, exclude_if=lambda more: more is None)


class FetchReport(Strict, Action[ReportPiece]):
    """Gives the names of a report's `files` or, with `file`, that one's next piece in base64."""

    action: ClassVar = "dq_report_fetch"
    needs: ClassVar = "its issuer, one of its `approvers` roles, or role `auditor`"

    name: ReportName
    report_id: ReportId
    file: str | None = None
    offset: Count = 0
