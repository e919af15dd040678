"""The pages, and what they offer for download. None changes anything."""

import io
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO, Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from karhutla_dq.client.reports import fetch_report, verify_report
from karhutla_dq.console import editing
from karhutla_dq.console.monitoring import VIEWS, MonitoringQuery
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.disk import files_under
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import job_name, read_checkpoints
from karhutla_dq.protocol.evidence import RESULT, VerifiedReport
from karhutla_dq.protocol.keys import Keys, Owner
from karhutla_dq.protocol.limits import RECENT_LINES
from karhutla_dq.protocol.reports import DamagedReport, ListReports
from karhutla_dq.protocol.status import GetHistory, GetOverview, Overview, RuleHistory, SuiteHistory, TableHistory
from karhutla_dq.readers.export import write_csv

# Checking a report reads all of it, so a larger one is checked only when asked.
_CHECKED_UNASKED_ROWS = 100_000

router = APIRouter(include_in_schema=False)


@router.get("/")
def overview(request: Request, visit: Visitor) -> Response:
    return page(request, "overview", **_overview_values(visit.warehouse.call(GetOverview())))


@router.get("/tables/{name:path}")
def table(request: Request, visit: Visitor, name: str) -> Response:
    which = TableName.parse(name)
    history = visit.warehouse.call(GetHistory(table=which))
    files = read_checkpoints(visit.project).values()
    covering = [f.name for f in files if f.checkpoint and any(v.table == which for v in f.checkpoint.validations)]
    config = None
    with suppress(ConfigError):  # It is among the table's problems.
        config = visit.project.tables.get(which)
    rules, link = {suite.name: _failing_first(history, suite) for suite in history.suites}, visit.dagster.link(which)
    return page(request, "table", table=history, rules=rules, config=config, checkpoints=covering, link=link)


def _failing_first(history: TableHistory, suite: SuiteHistory) -> list[tuple[RuleHistory, datetime | None]]:
    """A suite's rules, each with the time since which it fails. Critical failures come first, and then warnings."""
    since = {rule.name: rule.since for rule in history.failing if rule.suite == suite.name}
    ordered = sorted(suite.rules, key=lambda rule: (rule.severity != "critical") if rule.name in since else 2)
    return [(rule, since.get(rule.name)) for rule in ordered]


@router.get("/reports/{name}")
def report(request: Request, visit: Visitor, name: str, run: str | None = None) -> Response:
    standing = visit.warehouse.call(GetOverview(report=name))
    runs = visit.warehouse.call(ListReports(name=name, limit=20)).reports
    if not standing.reports and not runs:
        raise HTTPException(404, "\n".join(standing.broken) or f"config/reports.yaml has no report {name!r}")
    if not run and runs and (isinstance(runs[0], DamagedReport) or runs[0].rows <= _CHECKED_UNASKED_ROWS):
        run = runs[0].report_id
    damage = [each.damaged for each in runs if isinstance(each, DamagedReport) and each.report_id == run]
    evidence = VerifiedReport(damage) if damage else None
    if run and not damage:
        with _fetched(visit, name, run) as (_, evidence):
            pass
    values: dict[str, Any] = _overview_values(standing) | {"link": visit.dagster.link(name)}
    return page(request, "report", name=name, runs=runs, run=run, evidence=evidence, **values)


@router.get("/reports/{name}/{run}.zip")
def report_with_evidence(visit: Visitor, name: str, run: str) -> Response:
    def write(output: IO[bytes]) -> None:
        with zipfile.ZipFile(output, "w") as archive:
            for label, path in files_under(folder).items():
                archive.write(path, label)

    with _intact(visit, name, run) as folder:
        return _download(f"{name}-{run}.zip", "application/zip", write)


@router.get("/reports/{name}/{run}.csv")
def report_rows(visit: Visitor, name: str, run: str) -> Response:
    with _intact(visit, name, run) as folder, pq.ParquetFile(folder / RESULT) as rows:
        return _csv(f"{name}-{run}.csv", pa.RecordBatchReader.from_batches(rows.schema_arrow, rows.iter_batches()))


def _scope(visit: Visitor, table: str = "", days: Annotated[int, Query(ge=0, le=36_500)] = 0) -> MonitoringQuery:
    since = datetime.now(visit.project.settings.timezone).date() - timedelta(days - 1) if days else None
    return MonitoringQuery(visit, TableName.parse(table) if table else None, since)


@router.get("/monitoring")
def monitoring(request: Request, scope: Annotated[MonitoringQuery, Depends(_scope)], days: int = 0) -> Response:
    return page(request, "monitoring", table=str(scope.table or ""), days=days, **scope.figures())


@router.get("/monitoring/{view}.csv")
def monitoring_rows(scope: Annotated[MonitoringQuery, Depends(_scope)], view: str) -> Response:
    if view not in VIEWS:
        raise HTTPException(404, f"The views are {', '.join(VIEWS)}")
    return _csv(
        f"{view}.csv", scope.visit.warehouse.query(f"SELECT * {scope.rows_of(view, charted=False)} ORDER BY ALL")
    )


@router.get("/alerts")
def alerts(request: Request, visit: Visitor) -> Response:
    order = "raised_at DESC, alert_id, state, table_name, subject"
    lines = visit.rows(f"FROM karhutla_recent_alerts() ORDER BY {order} LIMIT {RECENT_LINES}")
    set_up = (visit.project.root / "config/alerts.yaml").exists()
    return page(request, "alerts", lines=lines, most=RECENT_LINES, set_up=set_up)


@router.get("/checkpoints")
def checkpoints(request: Request, visit: Visitor) -> Response:
    files = {job_name(visit.project, name): file for name, file in read_checkpoints(visit.project).items()}
    (last, schedules), trouble = _from_dagster(lambda: (visit.dagster.last_runs(), visit.dagster.schedules()), ({}, {}))
    return page(request, "checkpoints", files=files, last=last, schedules=schedules, trouble=trouble)


@router.get("/new-checkpoint")
def new_checkpoint(request: Request, visit: Visitor, table: str = "") -> Response:
    return page(request, "checkpoint", name=None, file=None, version="", first_table=table, **_choices(visit))


@router.get("/checkpoints/{name}")
def checkpoint(request: Request, visit: Visitor, name: str) -> Response:
    runs, trouble = _from_dagster(lambda: visit.dagster.runs(name, 20), [])
    # The version is read first: if the file changes in between, saving is refused.
    deleted = runs and name not in read_checkpoints(visit.project)
    version = "" if deleted else editing.version_of(editing.content_of(visit.project, name))
    values = {"file": read_checkpoints(visit.project).get(name), "runs": runs, "trouble": trouble, "first_table": ""}
    return page(request, "checkpoint", name=name, version=version, **values, **_choices(visit))


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api", api=request.app.openapi())


def _overview_values(overview: Overview) -> dict[str, Any]:
    """An overview's fields for a template, and its tables by the names that the gate's problems give."""
    return dict(overview) | {"by_name": {str(table.table): table for table in overview.tables}}


def _choices(visit: Visit) -> dict[str, Any]:
    if not visit.operates:
        return {"table_names": [], "report_names": []}
    return {"table_names": visit.project.suites.tables(), "report_names": list(visit.project.reports)}


def _from_dagster(ask: Callable[[], Any], otherwise: Any) -> tuple[Any, str | None]:
    """Returns Dagster's answer, or `otherwise` and the reason if it cannot be reached, so the page still shows."""
    try:
        return ask(), None
    except DataError as error:
        return otherwise, str(error)


@contextmanager
def _fetched(visit: Visit, name: str, run: str) -> Iterator[tuple[Path, VerifiedReport]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = fetch_report(visit.warehouse, name, run, Path(scratch, "report"))
        keys = Keys(visit.project.state).trusted()
        no_key = "The console has no public key to check it with: put the warehouse's in .karhutla/keys/public/"
        found = verify_report(folder, keys, Owner.of(visit.project)) if keys else VerifiedReport([no_key])
        if found.intact and (found.manifest["name"], found.manifest["report_id"]) != (name, run):
            found = VerifiedReport(["Its folder holds another report"])
        yield folder, found


@contextmanager
def _intact(visit: Visit, name: str, run: str) -> Iterator[Path]:
    with _fetched(visit, name, run) as (folder, found):
        if not found.intact:
            raise HTTPException(409, f"This report is not handed out: {'; '.join(found.problems)}")
        yield folder


def _csv(name: str, rows: pa.RecordBatchReader) -> Response:
    def write(output: IO[bytes]) -> None:
        text = io.TextIOWrapper(output, "utf-8-sig", newline="")
        write_csv(rows, text)
        text.detach()

    return _download(name, "text/csv; charset=utf-8", write)


def _download(name: str, kind: str, write: Callable[[IO[bytes]], None]) -> Response:
    """Sends a file, which is written whole first so that a failure cannot pass for a short file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115  (closed once it is sent)
    write(file)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Content-Length": str(file.tell())}

    def pieces() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(2**20), b"")

    return StreamingResponse(pieces(), media_type=kind, headers=headers)
