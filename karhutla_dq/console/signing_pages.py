"""What waits for an approver, and the calls that sign. The warehouse decides each, in the visitor's name."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from karhutla_dq.client.reports import reject_report, waiting_drafts
from karhutla_dq.client.waivers import list_waivers, preview_waiver, revoke_waiver
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visitor
from karhutla_dq.errors import Refused
from karhutla_dq.project.policy import APPROVER, AUDITOR
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.release import ApproveReport
from karhutla_dq.protocol.waivers import ListOpenFaults, ListWaivers, OpenFaults, Waive

_MOST_ENDED = 20

router = APIRouter(include_in_schema=False)


@router.get("/waiting")
def waiting(request: Request, visit: Visitor) -> Response:
    may_waive, faults, trouble = APPROVER in visit.roles, OpenFaults(faults=[], more=0), None
    try:
        faults = visit.warehouse.call(ListOpenFaults()) if may_waive else faults
    except Refused as refusal:  # A mistake in a config file must not keep a draft from its approver.
        trouble = refusal.reason
    waivers = list_waivers(visit.warehouse) if may_waive or AUDITOR in visit.roles else []
    lapsing = visit.warehouse.call(ListWaivers(lapsing=True)).waivers if waivers else []
    in_force = [each for each in waivers if each.state in ("in_use", "unused") and each not in lapsing]
    ended = [each for each in waivers if each.state not in ("in_use", "unused")][:_MOST_ENDED]
    listed: Json = {"lapsing": lapsing, "in_force": in_force, "ended": ended, "drafts": waiting_drafts(visit.warehouse)}
    return page(request, "waiting", may_waive=may_waive, trouble=trouble, **dict(faults), **listed)


@router.get("/waive")
def waiver_form(
    request: Request, visit: Visitor, table: str, what: str, suite: str = "", snapshot: str = ""
) -> Response:
    preview = preview_waiver(visit.warehouse, table, what, suite=suite or None, snapshot_id=snapshot or None)
    return page(request, "waive", preview=preview, today=datetime.now(visit.project.settings.timezone).date())


@router.post("/api/waivers", status_code=204)
def sign_waiver(visit: Visitor, waiver: Annotated[Json, Body()]) -> None:
    """It holds the digest of the preview that the page showed."""
    visit.warehouse.call(Waive.model_validate(waiver))


@router.delete("/api/waivers/{waiver_id}", status_code=204)
def revoke(visit: Visitor, waiver_id: str) -> None:
    revoke_waiver(visit.warehouse, waiver_id)


@router.post("/api/reports/{name}/{run}/approve", status_code=204)
def approve(visit: Visitor, name: str, run: str, moved: Annotated[tuple[str, ...], Body(embed=True)]) -> None:
    """`moved` is what the page showed as moved."""
    visit.warehouse.call(ApproveReport(name=name, report_id=run, moved=moved))


@router.post("/api/reports/{name}/{run}/reject", status_code=204)
def reject(visit: Visitor, name: str, run: str, reason: Annotated[str, Body(embed=True)]) -> None:
    reject_report(visit.warehouse, name, run, reason)
