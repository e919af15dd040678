"""Approvals and rejections: the signed record of each, and when they release a report. It needs no server."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import ValidationError

from karhutla_dq.protocol.actions import Reply
from karhutla_dq.protocol.keys import Trusted, signed_by
from karhutla_dq.protocol.reports import ListedReport, ReportState

FOLDER = "approvals/"
"""Within a fetched report. Its files are signed one by one, since they come after the manifest."""


class SignOff(Reply):
    """One person's approval or rejection of one manifest."""

    sign_off: Literal[1]
    """The record's format."""
    decision: Literal["approved", "rejected"]
    name: str
    report_id: str
    manifest_sha256: str
    by: str
    roles: tuple[str, ...]
    """Those of the report's `approvers` that the person held."""
    at: datetime
    reason: str | None = None
    moved: tuple[str, ...] = ()
    """The tables behind the report that had changed since the draft."""


def file_names(number: int) -> tuple[str, str]:
    """The files of a report's sign-off, counted from 1: the record, and its signature."""
    return f"{FOLDER}{number}.json", f"{FOLDER}{number}.json.sig"


def unfilled(needed: Sequence[str], people: Sequence[Collection[str]]) -> list[str]:
    """The roles left over when as many as possible get a person of their own. `people` has each one's roles."""
    holders: dict[int, int] = {}

    def place(person: int, tried: set[int]) -> bool:
        for slot, role in enumerate(needed):
            if role in people[person] and slot not in tried:
                tried.add(slot)
                # Whoever has the role gives it up, if they can fill another.
                if slot not in holders or place(holders[slot], tried):
                    holders[slot] = person
                    return True
        return False

    for person in range(len(people)):
        place(person, set())
    return [role for slot, role in enumerate(needed) if slot not in holders]


def _approvers(report: ListedReport, sign_offs: Sequence[SignOff]) -> list[tuple[str, ...]]:
    """The roles of each distinct person who approved, other than the issuer."""
    approved = {each.by: each.roles for each in sign_offs if each.decision == "approved" and each.by != report.run_by}
    return list(approved.values())


def adds_approval(report: ListedReport, sign_offs: Sequence[SignOff], roles: Collection[str]) -> bool:
    """True if one more person, with these roles, would leave fewer roles unfilled."""
    people = _approvers(report, sign_offs)
    return len(unfilled(report.approvers, [*people, roles])) < len(unfilled(report.approvers, people))


def awaited_roles(report: ListedReport, sign_offs: Sequence[SignOff]) -> tuple[str, ...]:
    """Each role whose holder could give one of the approvals that are still needed."""
    return tuple(role for role in dict.fromkeys(report.approvers) if adds_approval(report, sign_offs, [role]))


def state_of(report: ListedReport, sign_offs: Sequence[SignOff]) -> ReportState:
    if any(each.decision == "rejected" for each in sign_offs):
        return "rejected"
    return "draft" if unfilled(report.approvers, _approvers(report, sign_offs)) else "released"


def read_sign_offs(report: ListedReport, files: Mapping[str, bytes], keys: Trusted) -> tuple[list[SignOff], list[str]]:
    """The sign-offs of this report among the files of its approvals folder, and what is wrong with the other files."""
    found: dict[str, SignOff] = {}
    problems = []
    for name, sign_off in _signed_records(files, keys):
        if sign_off is None:
            problems.append(f"{name!r} is not a sign-off, was changed, or was signed by a key that is not trusted")
        elif sign_off.manifest_sha256 != report.manifest_sha256:
            problems.append(f"{name!r} belongs to another report, {sign_off.name} {sign_off.report_id}")
        elif sign_off.by in found:
            problems.append(f"{name!r} is a second sign-off by {sign_off.by}")
        else:
            found[sign_off.by] = sign_off
    return sorted(found.values(), key=lambda each: each.at), problems


def _signed_records(files: Mapping[str, bytes], keys: Trusted) -> Iterator[tuple[str, SignOff | None]]:
    signatures = {f"{name}.sig" for name in files if name.endswith(".json")}
    for name in sorted(files.keys() - signatures):
        try:
            is_signed = signed_by(files[name], files.get(f"{name}.sig", b""), keys)
            yield name, SignOff.model_validate_json(files[name]) if is_signed else None
        except ValidationError:
            yield name, None
