"""Issued reports: listing and fetching them. A report holds what its issuer may see, so only two may have it."""

import base64
import json
from itertools import islice

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.evidence import MANIFEST, PREFIX, SIGNATURE, location, summary
from karhutla_dq.protocol.reports import FetchReport, ListedReport, ListReports, ReportList, ReportPiece
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive, issued_reports
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading

_FETCH_BYTES = 2 * 2**20


def newest(archive: Archive, access: Access, name: str | None, most: int) -> list[ListedReport]:
    """The latest reports that the caller may fetch, newest first."""
    places = issued_reports(archive, f"{PREFIX}{name}/" if name else PREFIX)
    found = (_open(archive, access, place) for place in sorted(places, key=lambda at: at.split("/")[2], reverse=True))
    return [about for about, _ in islice(filter(None, found), most)]


def list_reports(archive: Archive, reading: Reading, request: ListReports) -> ReportList:
    return ReportList(reports=newest(archive, reading.access, request.name, request.limit))


def fetch(archive: Archive, audit: Audit, reading: Reading, request: FetchReport) -> ReportPiece:
    place = location(request.name, request.report_id)
    if archive.read(place + MANIFEST, 0, 1) is None:
        raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
    if (found := _open(archive, reading.access, place)) is None:
        raise Refused(Status.PERMISSION_DENIED, f"Only its issuer and the role {AUDITOR} may fetch {place}")
    files = found[1]
    if request.file is None:
        return ReportPiece(files=files)
    piece = archive.read(place + request.file, request.offset, _FETCH_BYTES) if request.file in files else None
    if piece is None:
        raise Refused(Status.NOT_FOUND, f"{place} has no such file")
    audit.add("report_fetched", reading.access.caller, facts=request.model_dump())
    return ReportPiece(content=base64.b64encode(piece).decode(), more=len(piece) == _FETCH_BYTES)


def _open(archive: Archive, access: Access, place: str) -> tuple[ListedReport, list[str]] | None:
    """None if it is someone else's, or its manifest cannot be read."""
    content = archive.read(place + MANIFEST) or b""
    try:
        about, files = summary(content), [*json.loads(content)["files"], SIGNATURE, MANIFEST]
    except (ValueError, LookupError, TypeError):
        return None
    return (about, files) if about.run_by == access.caller.identity or AUDITOR in access.roles else None
