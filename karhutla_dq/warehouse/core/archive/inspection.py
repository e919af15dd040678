"""Checks a whole archive against the project's public keys. It only reads, so the warehouse may be running."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from karhutla_dq.project.project import Project
from karhutla_dq.protocol.evidence import VerifiedReport, location, verify_report
from karhutla_dq.protocol.keys import Keys, Trusted
from karhutla_dq.warehouse.core.archive import audit_trail as trail
from karhutla_dq.warehouse.core.archive.chain import PRUNED, Chain, Damage, Link, Sealed
from karhutla_dq.warehouse.core.archive.store import Archive, LocalArchive, download, issued_reports, open_archive
from karhutla_dq.warehouse.core.ledger.ledger import RECORD_TYPES
from karhutla_dq.warehouse.core.ledger.validations import VALIDATIONS
from karhutla_dq.warehouse.core.ledger.waivers import WAIVERS


@dataclass
class Inspection:
    problems: list[str] = field(default_factory=list)
    validations: int = 0
    audit_batches: int = 0
    reports: int = 0


def inspect_archive(project: Project) -> Inspection:
    """Reads what cites before what is cited, so that nothing written meanwhile looks missing."""
    archive, found = open_archive(project), Inspection()
    expected, witnesses = trail.waiting_reports(project.state), {kind.chain: Link() for kind in RECORD_TYPES}
    for batch in _sound(Chain(trail.CHAIN, archive, project.state), None, found):
        found.audit_batches += 1
        witnesses |= {chain: max(witnesses.get(chain, head), head) for chain, head in trail.heads_noted(batch).items()}
        expected.update(trail.reports_in(batch.rows))
    removals = _sound(Chain(PRUNED, archive, project.state), None, found)
    pruned = {key for record in removals for key in record.rows["key"].to_pylist()}
    reports = {place: files for place, files in issued_reports(archive).items() if place not in pruned}
    expected -= pruned
    stored = {
        kind: {
            (record_id, sealed.link.sha256)
            for sealed in _sound(Chain(kind.chain, archive, project.state), witnesses[kind.chain], found)
            for record_id in sealed.rows[kind.id_column].to_pylist()
        }
        for kind in RECORD_TYPES
    }
    found.validations, found.reports = len(stored[VALIDATIONS]), len(reports)
    found.problems += [f"{place} was issued, and is missing" for place in sorted(expected - reports.keys())]
    keys, waivers = Keys(project.state).trusted(), {record_id for record_id, _ in stored[WAIVERS]}
    for place, files in reports.items():
        report = _verify(archive, place, files, keys)
        problems = list(report.problems)
        if report.manifest and location(report.manifest["name"], report.manifest["report_id"]) != place:
            problems.append("it holds another report")
        for cited in report.validations:
            if (cited["validation_id"], cited["sha256"]) not in stored[VALIDATIONS]:
                problems.append(f"it cites validation {cited['validation_id']}, which is missing or altered")
        relied_on = {
            each["waiver_id"] for table in report.manifest.get("chain", ()) for each in table.get("waivers", ())
        }
        problems += [f"it cites waiver {each}, which is missing or altered" for each in sorted(relied_on - waivers)]
        found.problems += [f"{place}: {problem}" for problem in problems]
    found.problems += [f"{key} was overwritten or deleted; its first version stands" for key in archive.overwritten()]
    return found


def _sound(chain: Chain, witness: Link | None, found: Inspection) -> Iterator[Sealed]:
    found.problems += [f"{key} was not written by the warehouse" for key in chain.strays()]
    for each in chain.walk(Link(), witness):
        if isinstance(each, Damage):
            found.problems.append(each.message)
        else:
            yield each


def _verify(archive: Archive, place: str, files: list[str], keys: Trusted) -> VerifiedReport:
    if isinstance(archive, LocalArchive):
        return verify_report(archive.root / place, keys)
    if odd := [name for name in files if {"", ".", ".."} & set(name.split("/"))]:
        return VerifiedReport([f"{name!r} is not part of the report" for name in odd])
    with tempfile.TemporaryDirectory() as folder:
        for name in files:
            download(archive, place + name, Path(folder, name))
        return verify_report(folder, keys)
