"""Issued reports: listing and fetching them. A report holds what its issuer may see, so few may have it."""

import base64
import json
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.approvals import FOLDER
from karhutla_dq.protocol.evidence import MANIFEST, PREFIX, SIGNATURE, location, summary
from karhutla_dq.protocol.keys import Keys, Trusted, signed_by
from karhutla_dq.protocol.reports import DamagedReport, FetchReport, ListedReport, ReportPiece
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive, download, issued_reports
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading

_FETCH_BYTES = 2 * 2**20


class Opened(NamedTuple):
    about: ListedReport
    files: list[str]


class StoredReport(NamedTuple):
    about: ListedReport | DamagedReport
    files: list[str]


def newest(
    archive: Archive, audit: Audit, access: Access, name: str | None, most: int
) -> list[ListedReport | DamagedReport]:
    """The latest reports that the caller may fetch, newest first. One that is damaged or gone keeps its place."""
    prefix, keys = f"{PREFIX}{name}/" if name else PREFIX, Keys(access.project.state).trusted()
    issuers = {place: issuer for place, issuer in audit.issued_reports().items() if place.startswith(prefix)}
    places = in_issuing_order({*issuers, *issued_reports(archive, prefix)} - audit.pruned().keys(), issuers)
    found = (open_report(archive, keys, place, issuers).about for place in reversed(places))
    return list(islice((about for about in found if may_have(access, about)), most))


def in_issuing_order(places: set[str], recorded: Mapping[str, str]) -> list[str]:
    """In the audit trail's order. A report that a crash kept off the trail follows the one before it by its id."""
    ranks, rank, ranked = {place: number for number, place in enumerate(recorded)}, -1, []
    for place in sorted(places, key=lambda place: place.split("/")[2]):
        rank = ranks.get(place, rank)
        ranked.append((rank, place))
    return [place for _, place in sorted(ranked, key=lambda each: each[0])]


def require_report(archive: Archive, audit: Audit, access: Access, place: str, verb: str) -> Opened:
    """A sound report that the caller may have. `verb` says what the caller wanted, for the refusal."""
    keys = Keys(access.project.state).trusted()
    about, files = open_report(archive, keys, place, {})
    if isinstance(about, DamagedReport):
        issuers = audit.issued_reports()
        if place not in issuers and archive.read(place + MANIFEST, 0, 1) is None:
            raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
        about, files = open_report(archive, keys, place, issuers)
    if not may_have(access, about):
        roles = ", ".join(dict.fromkeys(about.approvers)) if isinstance(about, ListedReport) else ""
        reason = f"Only its issuer{roles and f', its approvers ({roles})'} and the role {AUDITOR} may fetch {place}"
        raise Refused(Status.PERMISSION_DENIED, f"{reason}, so {access.caller.identity} cannot {verb} it")
    if isinstance(about, DamagedReport):
        reason = f"{place} is damaged: {about.damaged}. Run `karhutla-dq archive verify`."
        raise Refused(Status.FAILED_PRECONDITION, reason)
    return Opened(about, files)


def fetch(
    archive: Archive, audit: Audit, sign_offs: Callable[[str], dict[str, bytes]], reading: Reading, request: FetchReport
) -> ReportPiece:
    """`sign_offs` gives the files that the ledger adds to the report at a location."""
    place = location(request.name, request.report_id)
    files, added = require_report(archive, audit, reading.access, place, "have").files, sign_offs(place)
    if request.file is None:
        return ReportPiece(files=[*added, *files])
    piece = archive.read(place + request.file, request.offset, _FETCH_BYTES) if request.file in files else None
    if request.file in added:
        piece = added[request.file][request.offset :]
    if piece is None:
        raise Refused(Status.NOT_FOUND, f"{place} has no such file")
    audit.add("report_fetched", reading.access.caller, facts=request.model_dump())
    return ReportPiece(content=base64.b64encode(piece).decode(), more=len(piece) == _FETCH_BYTES)


def copy_out(archive: Archive, keys: Trusted, place: str, added: Mapping[str, bytes], folder: Path) -> None:
    """Makes `folder` a copy of a report, with the `added` files. It checks no role, and no file but the manifest."""
    (folder / FOLDER if added else folder).mkdir(parents=True)
    for name in open_report(archive, keys, place, {}).files:
        download(archive, place + name, folder / name)
    for name, content in added.items():
        (folder / name).write_bytes(content)


def may_have(access: Access, about: ListedReport | DamagedReport) -> bool:
    """A damaged report whose issuer is not known may be anyone's newest, so everyone is told of it."""
    roles = {AUDITOR, *(about.approvers if isinstance(about, ListedReport) else ())}
    return about.run_by in (access.caller.identity, None) or not roles.isdisjoint(access.roles)


def open_report(archive: Archive, keys: Trusted, place: str, issuers: Mapping[str, str]) -> StoredReport:
    """Nothing in a manifest is believed before its signature holds."""
    content = archive.read(place + MANIFEST)
    if content is None:
        cause = f"{MANIFEST} is missing"
    elif not signed_by(content, archive.read(place + SIGNATURE) or b"", keys):
        cause = f"{MANIFEST} or its signature was changed, or its key is not in .karhutla/keys/public"
    elif (about := summary(content)).location != place:
        cause = "it holds another report"
    else:
        return StoredReport(about, [*json.loads(content)["files"], SIGNATURE, MANIFEST])
    _, name, report_id, _ = place.split("/")
    damaged = DamagedReport(report_id=report_id, name=name, location=place, run_by=issuers.get(place), damaged=cause)
    return StoredReport(damaged, [])
