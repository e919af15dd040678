"""Asking the gate, issuing a report, signing it off, fetching it, and checking it offline."""

import base64
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName
from karhutla_dq.protocol.actions import AnyModel, encode, read_request
from karhutla_dq.protocol.evidence import verify_report
from karhutla_dq.protocol.gate import AskGate, GateAnswer
from karhutla_dq.protocol.keys import read_public_keys
from karhutla_dq.protocol.lineage import GetLineage, Lineage
from karhutla_dq.protocol.release import (
    ApproveReport,
    DeliverReports,
    Delivery,
    ListDeliveries,
    ListWaitingDrafts,
    RejectReport,
    SignedOff,
    WaitingDraft,
)
from karhutla_dq.protocol.report_diff import DiffReports, ReportDiff
from karhutla_dq.protocol.reports import FetchReport, IssuedOnce, IssuedReport, IssueOnce, IssueReport, ListReports

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection

__all__ = [
    "approve_report",
    "deliver_reports",
    "diff_reports",
    "fetch_report",
    "gate",
    "lineage",
    "list_deliveries",
    "list_reports",
    "read_public_keys",
    "reject_report",
    "run_report",
    "run_report_once",
    "verify_report",
    "waiting_drafts",
]


def gate(
    connection: "Connection",
    report: str | Iterable[TableName],
    parameters: Mapping[str, Any] | None = None,
    *,
    rehearse: bool = False,
) -> GateAnswer:
    """Asks the gate about a report, by its name, or about some tables. `rehearse` also tries the report itself."""
    if isinstance(report, str):
        return connection.call(AskGate(report=report, parameters=_as_text(parameters), rehearse=rehearse))
    return connection.call(AskGate(tables=list(report)))


def lineage(connection: "Connection", report: str, parameters: Mapping[str, Any] | None = None) -> Lineage:
    """The chain of tables behind a report as it is now, with each one's origin and problems."""
    return connection.call(GetLineage(report=report, parameters=_as_text(parameters)))


def _as_text(parameters: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (parameters or {}).items() if value is not None}


def run_report(
    connection: "Connection", name: str, parameters: Mapping[str, Any] | None = None, reason: str | None = None
) -> IssuedReport:
    """Raises `Refused`, with FAILED_PRECONDITION, on a closed gate or a false assert. `reason` says why it restates."""
    return connection.call(_request(IssueReport, name=name, parameters=_as_text(parameters), reason=reason))


def run_report_once(connection: "Connection", name: str, parameters: Mapping[str, Any] | None = None) -> IssuedOnce:
    """For unattended runs. Gives an earlier run if it is of the same snapshots, or its approvers have these figures."""
    return connection.call(_request(IssueOnce, name=name, parameters=_as_text(parameters)))


def approve_report(connection: "Connection", name: str, report_id: str) -> SignedOff:
    """Signs the caller's approval of a draft. `.sign_off.moved` names the tables that have changed since the draft."""
    return connection.call(_request(ApproveReport, name=name, report_id=report_id))


def reject_report(connection: "Connection", name: str, report_id: str, reason: str) -> SignedOff:
    """Signs the caller's rejection of a draft, which can then never be approved."""
    return connection.call(_request(RejectReport, name=name, report_id=report_id, reason=reason))


def waiting_drafts(connection: "Connection") -> list[WaitingDraft]:
    """The drafts that the caller can approve now, oldest first."""
    return connection.call(ListWaitingDrafts()).drafts


def list_deliveries(connection: "Connection", name: str | None = None, report_id: str | None = None) -> list[Delivery]:
    """The deliveries that wait. For one report, also those that are done."""
    return connection.call(_request(ListDeliveries, name=name, report_id=report_id)).deliveries


def deliver_reports(
    connection: "Connection", name: str | None = None, report_id: str | None = None, added: bool = False
) -> list[Delivery]:
    """Tries those deliveries now. With `added`, one report also goes to the targets added since it was issued."""
    return connection.call(_request(DeliverReports, name=name, report_id=report_id, added=added)).deliveries


def diff_reports(connection: "Connection", name: str, old_id: str, new_id: str, limit: int = 100) -> ReportDiff:
    """What differs between two runs of a report. It lists `limit` rows of each result, and counts them all."""
    return connection.call(_request(DiffReports, name=name, old_id=old_id, new_id=new_id, limit=limit))


def _request(kind: type[AnyModel], **fields: Any) -> AnyModel:
    """Refuses a malformed id or reason as the warehouse would."""
    return read_request(getattr(kind, "action"), kind, fields)  # noqa: B009


def list_reports(connection: "Connection", name: str | None = None, limit: int = 50) -> list[dict[str, Any]]:
    """The reports that the caller may fetch, newest first, as `report list --format json` prints them."""
    return list(json.loads(encode(connection.call(_request(ListReports, name=name, limit=limit))))["reports"])


def fetch_report(connection: "Connection", name: str, report_id: str, into: Path) -> Path:
    """Makes `into` the report's folder, whole or not at all. It must be new or empty."""
    which = partial(_request, FetchReport, name=name, report_id=report_id)
    files = connection.call(which()).files or []
    draft = None
    try:
        if into.exists() and any(into.iterdir()):
            raise DataError(f"{into} is not empty. Give a new folder for the report.")
        into.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=into.parent, prefix=".fetching-")).resolve()
        for file in files:
            path = (draft / file).resolve()
            if not path.is_relative_to(draft):
                raise DataError(f"The report names a file outside its folder: {file!r}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as output:
                more = True
                while more:
                    piece = connection.call(which(file=file, offset=output.tell()))
                    output.write(base64.b64decode(piece.content or ""))
                    more = bool(piece.more)
        draft.rename(into)
    except OSError as error:
        raise DataError(f"The report cannot be written to {into}: {error.strerror}") from None
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)
    return into
