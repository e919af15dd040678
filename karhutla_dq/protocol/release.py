"""Actions that take a report from draft to its recipients: approving, rejecting and delivering."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field

from karhutla_dq.project.policy import RUNNER
from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.approvals import SignOff
from karhutla_dq.protocol.reports import Explanation, ListedReport, ReportId
from karhutla_dq.strict import Strict


class SignedOff(Reply):
    sign_off: SignOff
    report: ListedReport
    """With its state after this sign-off."""


class ApproveReport(Strict, Action[SignedOff]):
    """[Approves a draft](signoff.md), unless more has `moved` than the caller saw. The last approval releases it."""

    action: ClassVar = "dq_report_approve"
    needs: ClassVar = "one of the draft's `approvers` roles"

    name: ReportName
    report_id: ReportId
    moved: tuple[str, ...] | None = Field(default=None, exclude_if=lambda moved: moved is None)


class RejectReport(Strict, Action[SignedOff]):
    """Rejects a draft, for good."""

    action: ClassVar = "dq_report_reject"
    needs: ClassVar = "one of the draft's `approvers` roles"

    name: ReportName
    report_id: ReportId
    reason: Explanation


class WaitingDraft(Reply):
    report: ListedReport
    sign_offs: list[SignOff]
    moved: tuple[str, ...]
    """The tables behind it that have changed since it was issued, or that cannot be reached now."""


class WaitingDrafts(Reply):
    drafts: list[WaitingDraft]


class ListWaitingDrafts(Strict, Action[WaitingDrafts]):
    """Lists the drafts that the caller can approve now, oldest first, each with the tables that have `moved` since."""

    action: ClassVar = "dq_reports_waiting"


class Review(Reply):
    report: ListedReport
    moved: tuple[str, ...]
    """As for a waiting draft."""
    objection: str | None
    """Why the caller cannot approve it now. None if they can."""
    may_reject: bool
    previous: ListedReport | None
    """The released run of the period before, for the same other parameters. With no period, the one before this."""


class ReviewReport(Strict, Action[Review]):
    """Tells where one run stands, why the caller cannot approve it, and which run is of the `previous` period."""

    action: ClassVar = "dq_report_review"
    needs: ClassVar = "the right to fetch it"

    name: ReportName
    report_id: ReportId


class Delivery(Reply):
    """One released report, and one of its targets."""

    name: str
    report_id: str
    target: str
    """As config/reports.yaml writes it, with no variable's value."""
    delivered_at: datetime | None = None
    failures: int = 0
    """The attempts that have failed since the warehouse started."""
    trouble: str | None = None
    """Why the latest of them failed."""
    superseded_by: str | None = None
    """The restatement that was released while this delivery waited. The report is then never sent there."""


class Deliveries(Reply):
    deliveries: list[Delivery]


class ListDeliveries(Strict, Action[Deliveries]):
    """Lists the deliveries that wait or were withheld, of reports the caller may fetch. With `report_id`, all."""

    action: ClassVar = "dq_deliveries"

    name: ReportName | None = None
    report_id: ReportId | None = None


class DeliverReports(Strict, Action[Deliveries]):
    """Tries those deliveries now. With `added`, a report also goes to the targets added since it was issued."""

    action: ClassVar = "dq_deliver"

    name: ReportName | None = None
    report_id: ReportId | None = None
    added: bool = False


class UnapprovedDraft(Reply):
    name: str
    report_id: str
    awaiting: tuple[str, ...]


class Unreleased(Reply):
    drafts: list[UnapprovedDraft]
    deliveries: list[Delivery]


class ListUnreleased(Strict, Action[Unreleased]):
    """For alerts: names everyone's drafts that wait for approval, and deliveries that wait."""

    action: ClassVar = "dq_unreleased"
    role: ClassVar = RUNNER
