"""Asking the gate, issuing a report, fetching it, and checking it offline."""

import base64
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName, quote
from karhutla_dq.protocol.evidence import VerifiedReport, verify_report
from karhutla_dq.protocol.keys import read_public_keys
from karhutla_dq.sql.nodes import Literal

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection

__all__ = [
    "GateAnswer",
    "IssuedReport",
    "Problem",
    "VerifiedReport",
    "fetch_report",
    "gate",
    "list_reports",
    "read_public_keys",
    "run_report",
    "run_report_once",
    "verify_report",
]


@dataclass(frozen=True)
class Problem:
    table: str
    reason: str
    message: str


@dataclass(frozen=True)
class GateAnswer:
    open: bool
    problems: tuple[Problem, ...]
    enabled: bool = True
    """False when dq_max_age is 0, and nothing was checked."""

    def __bool__(self) -> bool:
        return self.open


@dataclass(frozen=True)
class IssuedReport:
    report_id: str
    name: str
    snapshot_id: str
    rows: int
    location: str
    """Its folder, within the archive."""
    result_sha256: str
    manifest_sha256: str


def gate(connection: "Connection", report: str | Iterable[TableName]) -> GateAnswer:
    """For a report, by its name, or for some tables."""
    reply = connection.action(
        "dq_gate", {"report": report} if isinstance(report, str) else {"tables": [*map(str, report)]}
    )
    return GateAnswer(reply["open"], tuple(Problem(**problem) for problem in reply["problems"]), reply["enabled"])


def run_report(connection: "Connection", name: str, parameters: Mapping[str, Any] | None = None) -> IssuedReport:
    """Raises `Refused`, with FAILED_PRECONDITION, on a closed gate or a false assert."""
    values = {key: str(value) for key, value in (parameters or {}).items() if value is not None}
    given = "".join(f", {quote(key)} := {Literal(value).text}" for key, value in values.items())
    (row,) = connection.query(f"CALL karhutla_report_run({Literal(name).text}{given})").read_all().to_pylist()
    return IssuedReport(**row)


def run_report_once(connection: "Connection", name: str) -> tuple[bool, IssuedReport]:
    """Whether it is new, and the caller's report on the snapshots as they are now."""
    reply = connection.action("dq_report_once", {"name": name})
    return reply["new"], IssuedReport(**{field.name: reply["report"][field.name] for field in fields(IssuedReport)})


def list_reports(connection: "Connection", name: str | None = None, limit: int = 50) -> list[dict[str, Any]]:
    """Those that the caller may fetch, newest first: the fields of `IssuedReport`, `run_by` and `issued_at`."""
    return list(connection.action("dq_reports", {"name": name, "limit": limit})["reports"])


def fetch_report(connection: "Connection", name: str, report_id: str, into: Path) -> Path:
    """Makes `into` the report's folder, whole or not at all. It must be new or empty."""
    which = {"name": name, "report_id": report_id}
    files = connection.action("dq_report_fetch", which)["files"]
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
                    piece = connection.action("dq_report_fetch", which | {"file": file, "offset": output.tell()})
                    output.write(base64.b64decode(piece["content"]))
                    more = piece["more"]
        draft.rename(into)
    except OSError as error:
        raise DataError(f"The report cannot be written to {into}: {error.strerror}") from None
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)
    return into
