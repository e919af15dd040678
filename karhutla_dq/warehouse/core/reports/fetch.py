"""Issued reports: listing and fetching them. A report holds what its issuer may see, so only two may have it."""

import base64
import json
from itertools import islice
from typing import Annotated

from pydantic import Field, StringConstraints

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.bodies import Count, Json, read_body
from karhutla_dq.protocol.evidence import MANIFEST, PREFIX, SIGNATURE, issued, location, summary
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading

_FETCH_BYTES = 2 * 2**20


class _ListRequest(Strict):
    name: ReportName | None = None
    limit: int = Field(default=50, ge=1, le=10_000)


class _FetchRequest(Strict):
    name: ReportName
    report_id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    file: str | None = None
    offset: Count = 0


def newest(archive: Archive, access: Access, name: str | None, most: int) -> list[Json]:
    places = issued(archive, f"{PREFIX}{name}/" if name else PREFIX)
    found = (_open(archive, access, place) for place in sorted(places, key=lambda at: at.split("/")[2], reverse=True))
    return [about for about, _ in islice(filter(None, found), most)]


def list_reports(archive: Archive, reading: Reading, body: Json) -> Json:
    request = read_body("dq_reports", _ListRequest, body)
    return {"reports": newest(archive, reading.access, request.name, request.limit)}


def fetch(archive: Archive, audit: Audit, reading: Reading, body: Json) -> Json:
    """With no `file`, the names of the report's files. With one, its next piece, in base64."""
    request = read_body("dq_report_fetch", _FetchRequest, body)
    place = location(request.name, request.report_id)
    if archive.read(place + MANIFEST, 0, 1) is None:
        raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
    if (found := _open(archive, reading.access, place)) is None:
        raise Refused(Status.PERMISSION_DENIED, f"Only its issuer and the role {AUDITOR} may fetch {place}")
    files = found[1]
    if request.file is None:
        return {"files": files}
    piece = archive.read(place + request.file, request.offset, _FETCH_BYTES) if request.file in files else None
    if piece is None:
        raise Refused(Status.NOT_FOUND, f"{place} has no such file")
    audit.add("report_fetched", reading.access.caller, facts=request.model_dump())
    return {"content": base64.b64encode(piece).decode(), "more": len(piece) == _FETCH_BYTES}


def _open(archive: Archive, access: Access, place: str) -> tuple[Json, list[str]] | None:
    """None if it is someone else's, or its manifest is past reading."""
    content = archive.read(place + MANIFEST) or b""
    try:
        about, files = summary(content), [*json.loads(content)["files"], SIGNATURE, MANIFEST]
    except (ValueError, LookupError, TypeError):
        return None
    return (about, files) if about["run_by"] == access.caller.identity or AUDITOR in access.roles else None
