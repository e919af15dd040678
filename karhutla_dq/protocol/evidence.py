"""A report's folder: where it lies, signing it, and checking it with nothing but a public key."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from karhutla_dq.disk import files_under, sha256
from karhutla_dq.errors import DataError
from karhutla_dq.protocol import approvals
from karhutla_dq.protocol.keys import Owner, Signer, Trusted, signed_by
from karhutla_dq.protocol.reports import ListedReport, ReportState

FORMAT = 2
"""Format 1 had no `chain`."""
PREFIX = "reports/"
MANIFEST = "manifest.json"
SIGNATURE = "manifest.json.sig"
RESULT = "result.parquet"
SQL = "report.sql"
VALIDATIONS = "validations.json"
_MAX_MANIFEST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class VerifiedReport:
    problems: list[str]
    manifest: dict[str, Any] = field(default_factory=dict)
    """Empty unless its signature holds."""
    validations: list[dict[str, Any]] = field(default_factory=list)
    """Empty unless every file is as it was signed."""
    sign_offs: list[approvals.SignOff] = field(default_factory=list)
    state: ReportState | None = None
    """By the sign-offs in its folder. None unless it is intact."""
    awaiting: tuple[str, ...] = ()
    """The roles that a draft still needs."""

    @property
    def intact(self) -> bool:
        """True if every file is as it was signed. It may still be a draft, or rejected."""
        return not self.problems

    @property
    def valid(self) -> bool:
        """True if it is intact, and has every approval that its manifest asks for."""
        return self.intact and self.state == "released"

    def __bool__(self) -> bool:
        return self.valid


def location(name: str, report_id: str) -> str:
    return f"{PREFIX}{name}/{report_id}/"


def summary(manifest_bytes: bytes) -> ListedReport:
    """A report as it was when it was issued, before any sign-off."""
    manifest = json.loads(manifest_bytes)
    place = location(manifest["name"], manifest["report_id"])
    roles = tuple(dict.fromkeys(manifest.get("approvers", ())))
    known = {"location": place, "manifest_sha256": sha256(manifest_bytes), "period": period_of(manifest)}
    return ListedReport.model_validate(
        manifest | known | {"state": "draft" if roles else "released", "awaiting": roles}
    )


def period_of(manifest: dict[str, Any]) -> str | None:
    """The value of its `period` parameter, as one would type it. None if it has no parameter of that type."""
    periods = (value for value in manifest.get("parameters", {}).values() if isinstance(value, dict))
    return (
        ", ".join(_period(*(date.fromisoformat(each[end]) for end in ("first_day", "last_day"))) for each in periods)
        or None
    )


def _period(first: date, last: date) -> str:
    if first.year == last.year and first.day == 1 and last < date.max and (last + timedelta(days=1)).day == 1:
        months = last.month - first.month + 1
        if months in (1, 12):
            return f"{first:%Y-%m}" if months == 1 else str(first.year)
        if months == 3 and last.month % 3 == 0:
            return f"{first.year}-Q{last.month // 3}"
    return str(first) if first == last else f"{first}..{last}"


def limits_of(manifest: dict[str, Any]) -> Iterator[str]:
    """What a reader must know before relying on the figures."""
    if not manifest["gate"]["enabled"]:
        yield "The gate was turned off (dq_max_age 0): nobody need have verified this data."
    for each in manifest.get("masks", ()):
        stored = ", and was stored masked" if each["copied"] else ""
        yield f"Masked: {each['table']}.{each['column']}, tagged {each['tag']}, by {each['mask']}{stored}."
    for each in manifest.get("row_filters", ()):
        claims = (f"{name} is {'withheld' if value is None else value}" for name, value in each["claims"].items())
        where = " OR ".join(f"({' '.join(text.split())})" for text in each["filters"])
        yield "; ".join([f"Filtered: the issuer saw only the rows of {each['table']} where {where}", *claims]) + "."


def sign(folder: Path, facts: dict[str, Any], signer: Signer) -> bytes:
    """Adds the manifest, with the hash of every file that is there, and its signature. Gives the manifest."""
    files = {label: sha256(path) for label, path in files_under(folder).items()}
    hashes = {"sql_sha256": files[SQL], "result_sha256": files[RESULT], "files": files}
    content = (
        json.dumps(
            facts | signer.owner._asdict() | hashes | {"key": {"algorithm": "Ed25519", "id": signer.id}}, indent=1
        ).encode()
        + b"\n"
    )
    (folder / MANIFEST).write_bytes(content)
    (folder / SIGNATURE).write_bytes(signer.sign(content))
    return content


def verify_report(folder: str | Path, keys: Trusted, owner: Owner | None = None) -> VerifiedReport:
    """Trusts `keys` alone, and reads nothing into the answer that they have not vouched for.

    With `owner`, a report that names another environment or tenant is not valid.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Give the one that holds the report's {MANIFEST}.")
    try:
        return _verify(files_under(folder), keys, owner)
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}") from None


def _verify(files: dict[str, Path], keys: Trusted, owner: Owner | None) -> VerifiedReport:
    if odd := [name for name, path in files.items() if path.is_symlink() or not path.is_file()]:
        return VerifiedReport([f"{name!r} is not a plain file" for name in odd])
    if missing := [name for name in (MANIFEST, SIGNATURE) if name not in files]:
        return VerifiedReport([f"{name} is missing" for name in missing])
    content, signature = (_start_of(files.pop(name)) for name in (MANIFEST, SIGNATURE))
    if signed_by(content, signature, keys) is None:
        return VerifiedReport(
            [f"{MANIFEST} or its signature was changed, or it was signed by a key that is not trusted"]
        )
    manifest = _read_manifest(content)
    signed: dict[str, str] = manifest["files"]
    about = summary(content)
    beside = {name: _start_of(files.pop(name)) for name in list(files) if name.startswith(approvals.FOLDER)}
    sign_offs, problems = approvals.read_sign_offs(about, beside, keys)
    problems += [f"{name} is missing" for name in signed if name not in files]
    issuer = Owner(manifest.get("environment"), manifest.get("tenant"))
    if owner is not None and any(theirs and theirs != ours for theirs, ours in zip(issuer, owner, strict=True)):
        problems.append(f"It was issued by {issuer}, and this project is of {owner}. Check it there, or with --key")
    problems += [f"{name!r} is not part of the report" for name in files if name not in signed]
    problems += [f"{name} was changed" for name in signed if name in files and sha256(files[name]) != signed[name]]
    if problems:
        return VerifiedReport(problems, manifest)
    state = approvals.state_of(about, sign_offs)
    awaiting = approvals.awaited_roles(about, sign_offs) if state == "draft" else ()
    return VerifiedReport([], manifest, json.loads(files[VALIDATIONS].read_bytes()), sign_offs, state, awaiting)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, _MAX_MANIFEST_BYTES))


def _read_manifest(content: bytes) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(content)
        known = manifest["format"] in range(1, FORMAT + 1)
    except (ValueError, LookupError, TypeError):
        known = False
    if not known:
        raise DataError(f"{MANIFEST} is signed, but in a format newer than {FORMAT}. Upgrade karhutla-dq to check it.")
    return manifest
