"""Issued reports: listing and fetching them. A report holds what its issuer may see, so only two may have it."""

import base64
import json
import re
from collections import defaultdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, StringConstraints

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.reports import ReportName
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.record.archive import Archive
from karhutla_dq.warehouse.record.disk import sha256
from karhutla_dq.warehouse.record.evidence import MANIFEST, SIGNATURE
from karhutla_dq.warehouse.record.payload import Count, read_body

if TYPE_CHECKING:
    from karhutla_dq.warehouse.access import Access

AUDITOR = "auditor"
PREFIX = "reports/"
_FETCH_BYTES = 2 * 2**20
_FILE = re.compile(rf"({PREFIX}[^/]+/[^/]+/)(.+)", re.S)
_SUMMARY = ("report_id", "name", "snapshot_id", "rows", "result_sha256", "run_by", "issued_at")


class _ListRequest(Strict):
    name: ReportName | None = None
    limit: int = Field(default=50, ge=1, le=10_000)


class _FetchRequest(Strict):
    name: ReportName
    report_id: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    file: str | None = None
    offset: Count = 0


def location(name: str, report_id: str) -> str:
    return f"{PREFIX}{name}/{report_id}/"


def summary(manifest_bytes: bytes) -> dict[str, Any]:
    manifest = json.loads(manifest_bytes)
    place = {"location": location(manifest["name"], manifest["report_id"]), "manifest_sha256": sha256(manifest_bytes)}
    return {name: manifest[name] for name in _SUMMARY} | place


def issued(archive: Archive, prefix: str = PREFIX) -> dict[str, list[str]]:
    """The files of each report, by its location. An upload that was cut short has no manifest, and is none."""
    folders = defaultdict(list)
    for key in archive.list_keys(prefix):
        if match := _FILE.fullmatch(key):
            folders[match[1]].append(match[2])
    return {place: files for place, files in folders.items() if MANIFEST in files}


def list_reports(archive: Archive, access: "Access", body: dict[str, Any]) -> dict[str, Any]:
    request = read_body("dq_reports", _ListRequest, body)
    places = issued(archive, f"{PREFIX}{request.name}/" if request.name else PREFIX)
    newest_first = sorted(places, key=lambda place: place.split("/")[2], reverse=True)
    found = (_open(archive, access, place) for place in newest_first)
    return {"reports": [about for about, _ in islice(filter(None, found), request.limit)]}


def fetch(archive: Archive, access: "Access", body: dict[str, Any]) -> dict[str, Any]:
    """With no `file`, the names of the report's files. With one, its next piece, in base64."""
    request = read_body("dq_report_fetch", _FetchRequest, body)
    place = location(request.name, request.report_id)
    if archive.read(place + MANIFEST, 0, 1) is None:
        raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
    if (found := _open(archive, access, place)) is None:
        raise Refused(Status.PERMISSION_DENIED, f"Only its issuer and the role {AUDITOR} may fetch {place}")
    files = found[1]
    if request.file is None:
        return {"files": files}
    piece = archive.read(place + request.file, request.offset, _FETCH_BYTES) if request.file in files else None
    if piece is None:
        raise Refused(Status.NOT_FOUND, f"{place} has no such file")
    return {"content": base64.b64encode(piece).decode(), "more": len(piece) == _FETCH_BYTES}


def _open(archive: Archive, access: "Access", place: str) -> tuple[dict[str, Any], list[str]] | None:
    """None if it is someone else's, or its manifest is past reading."""
    content = archive.read(place + MANIFEST) or b""
    try:
        about, files = summary(content), [*json.loads(content)["files"], SIGNATURE, MANIFEST]
    except (ValueError, LookupError, TypeError):
        return None
    return (about, files) if about["run_by"] == access.caller.identity or AUDITOR in access.roles else None
