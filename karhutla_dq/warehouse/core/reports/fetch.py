"""Issued reports: listing and fetching them. A report holds what its issuer may see, so only two may have it."""

import base64
import json
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.evidence import MANIFEST, PREFIX, SIGNATURE, location, summary
from karhutla_dq.protocol.keys import Keys, Trusted, signed_by
from karhutla_dq.protocol.reports import DamagedReport, FetchReport, ListedReport, ListReports, ReportList, ReportPiece
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive, issued_reports
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading

_FETCH_BYTES = 2 * 2**20


class _Opened(NamedTuple):
    about: ListedReport | DamagedReport
    files: list[str]


def newest(
    archive: Archive, audit: Audit, access: Access, name: str | None, most: int
) -> list[ListedReport | DamagedReport]:
    """The latest reports that the caller may fetch, newest first. One that is damaged or gone keeps its place."""
    prefix, keys = f"{PREFIX}{name}/" if name else PREFIX, Keys(access.project.state).trusted()
    issuers = {place: issuer for place, issuer in audit.issued_reports().items() if place.startswith(prefix)}
    places = in_issuing_order({*issuers, *issued_reports(archive, prefix)}, issuers)
    found = (_open(archive, keys, place, issuers).about for place in reversed(places))
    return list(islice((about for about in found if _may_have(access, about)), most))


def in_issuing_order(places: set[str], recorded: Mapping[str, str]) -> list[str]:
    """In the audit trail's order. A report that a crash kept off the trail follows the one before it by its id."""
    ranks, rank, ranked = {place: number for number, place in enumerate(recorded)}, -1, []
    for place in sorted(places, key=lambda place: place.split("/")[2]):
        rank = ranks.get(place, rank)
        ranked.append((rank, place))
    return [place for _, place in sorted(ranked, key=lambda each: each[0])]


def list_reports(archive: Archive, audit: Audit, reading: Reading, request: ListReports) -> ReportList:
    return ReportList(reports=newest(archive, audit, reading.access, request.name, request.limit))


def fetch(archive: Archive, audit: Audit, reading: Reading, request: FetchReport) -> ReportPiece:
    place, keys = location(request.name, request.report_id), Keys(reading.access.project.state).trusted()
    about, files = _open(archive, keys, place, {})
    if isinstance(about, DamagedReport):
        issuers = audit.issued_reports()
        if place not in issuers and archive.read(place + MANIFEST, 0, 1) is None:
            raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
        about, files = _open(archive, keys, place, issuers)
    if not _may_have(reading.access, about):
        raise Refused(Status.PERMISSION_DENIED, f"Only its issuer and the role {AUDITOR} may fetch {place}")
    if isinstance(about, DamagedReport):
        reason = f"{place} is damaged: {about.damaged}. Run `karhutla-dq archive verify`."
        raise Refused(Status.FAILED_PRECONDITION, reason)
    if request.file is None:
        return ReportPiece(files=files)
    piece = archive.read(place + request.file, request.offset, _FETCH_BYTES) if request.file in files else None
    if piece is None:
        raise Refused(Status.NOT_FOUND, f"{place} has no such file")
    audit.add("report_fetched", reading.access.caller, facts=request.model_dump())
    return ReportPiece(content=base64.b64encode(piece).decode(), more=len(piece) == _FETCH_BYTES)


def _may_have(access: Access, about: ListedReport | DamagedReport) -> bool:
    """A damaged report whose issuer is not known may be anyone's newest, so everyone is told of it."""
    return about.run_by in (access.caller.identity, None) or AUDITOR in access.roles


def _open(archive: Archive, keys: Trusted, place: str, issuers: Mapping[str, str]) -> _Opened:
    """Nothing in a manifest is believed before its signature holds."""
    content = archive.read(place + MANIFEST)
    if content is None:
        cause = f"{MANIFEST} is missing"
    elif not signed_by(content, archive.read(place + SIGNATURE) or b"", keys):
        cause = f"{MANIFEST} or its signature was changed, or its key is not in .karhutla/keys/public"
    elif (about := summary(content)).location != place:
        cause = "it holds another report"
    else:
        return _Opened(about, [*json.loads(content)["files"], SIGNATURE, MANIFEST])
    _, name, report_id, _ = place.split("/")
    damaged = DamagedReport(report_id=report_id, name=name, location=place, run_by=issuers.get(place), damaged=cause)
    return _Opened(damaged, [])
