"""Asking the gate, issuing a report, fetching it, and checking it offline."""

import base64
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName, quote
from karhutla_dq.protocol.actions import encode
from karhutla_dq.protocol.evidence import verify_report
from karhutla_dq.protocol.gate import AskGate, GateAnswer
from karhutla_dq.protocol.keys import read_public_keys
from karhutla_dq.protocol.lineage import GetLineage, Lineage
from karhutla_dq.protocol.reports import FetchReport, IssuedReport, ListReports
from karhutla_dq.sql.nodes import Literal

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection

__all__ = ["fetch_report", "gate", "lineage", "list_reports", "read_public_keys", "run_report", "verify_report"]


def gate(
    connection: "Connection", report: str | Iterable[TableName], parameters: Mapping[str, Any] | None = None
) -> GateAnswer:
    """Asks the gate about a report, by its name, or about some tables."""
    if isinstance(report, str):
        return connection.call(AskGate(report=report, parameters=_as_text(parameters)))
    return connection.call(AskGate(tables=list(report)))


def lineage(connection: "Connection", report: str, parameters: Mapping[str, Any] | None = None) -> Lineage:
    """The chain of tables behind a report as it is now, with each one's origin and problems."""
    return connection.call(GetLineage(report=report, parameters=_as_text(parameters)))


def _as_text(parameters: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (parameters or {}).items() if value is not None}


def run_report(connection: "Connection", name: str, parameters: Mapping[str, Any] | None = None) -> IssuedReport:
    """Raises `Refused`, with FAILED_PRECONDITION, on a closed gate or a false assert."""
    given = "".join(f", {quote(key)} := {Literal(value).text}" for key, value in _as_text(parameters).items())
    (row,) = connection.query(f"CALL karhutla_report_run({Literal(name).text}{given})").read_all().to_pylist()
    return IssuedReport(**row)


def list_reports(connection: "Connection", name: str | None = None, limit: int = 50) -> list[dict[str, Any]]:
    """The reports that the caller may fetch, newest first, as `report list --format json` prints them."""
    return list(json.loads(encode(connection.call(ListReports(name=name, limit=limit))))["reports"])


def fetch_report(connection: "Connection", name: str, report_id: str, into: Path) -> Path:
    """Makes `into` the report's folder, whole or not at all. It must be new or empty."""
    which = partial(FetchReport, name=name, report_id=report_id)
    files = connection.call(which()).files or []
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
                    piece = connection.call(which(file=file, offset=output.tell()))
                    output.write(base64.b64decode(piece.content or ""))
                    more = bool(piece.more)
        draft.rename(into)
    except OSError as error:
        raise DataError(f"The report cannot be written to {into}: {error.strerror}") from None
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)
    return into
