"""The overview, and the pages of tables, monitoring and alerts. None changes anything."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from karhutla_dq.client.reports import waiting_drafts
from karhutla_dq.console.downloads import csv_download
from karhutla_dq.console.monitoring import VIEWS, MonitoringQuery
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.protocol.limits import RECENT_LINES
from karhutla_dq.protocol.status import GetHistory, GetOverview, Overview, RuleHistory, SuiteHistory, TableHistory

router = APIRouter(include_in_schema=False)


@router.get("/")
def overview(request: Request, visit: Visitor) -> Response:
    values = overview_values(visit.warehouse.call(GetOverview()))
    values["drafts"] = waiting_drafts(visit.warehouse)
    return page(request, "overview", alerts_problem=_alerts_problem(visit), **values)


@router.get("/tables/{name:path}")
def table(request: Request, visit: Visitor, name: str) -> Response:
    which = TableName.as_typed(name)
    history = visit.warehouse.call(GetHistory(table=which))
    files = visit.checkpoints().values()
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


def _scope(visit: Visitor, table: str = "", days: Annotated[int, Query(ge=0, le=36_500)] = 0) -> MonitoringQuery:
    since = datetime.now(visit.project.settings.timezone).date() - timedelta(days - 1) if days else None
    return MonitoringQuery.of(visit, TableName.as_typed(table) if table else None, since)


@router.get("/monitoring")
def monitoring(request: Request, scope: Annotated[MonitoringQuery, Depends(_scope)], days: int = 0) -> Response:
    return page(request, "monitoring", days=days, **scope.figures())


@router.get("/monitoring/{view}.csv")
def monitoring_rows(scope: Annotated[MonitoringQuery, Depends(_scope)], view: str) -> Response:
    if view not in VIEWS:
        raise HTTPException(404, f"The views are {', '.join(VIEWS)}")
    return csv_download(
        f"{view}.csv", scope.visit.warehouse.query(f"SELECT * {scope.rows_of(view, charted=False)} ORDER BY ALL")
    )


@router.get("/alerts")
def alerts(request: Request, visit: Visitor) -> Response:
    order = "raised_at DESC, alert_id, state, table_name, subject"
    lines = visit.rows(f"FROM karhutla_recent_alerts() ORDER BY {order} LIMIT {RECENT_LINES}")
    set_up = (visit.project.root / "config/alerts.yaml").exists()
    return page(request, "alerts", lines=lines, most=RECENT_LINES, set_up=set_up, problem=_alerts_problem(visit))


def _alerts_problem(visit: Visit) -> str | None:
    """Alerts are sent from this folder, by Dagster and the command, so the warehouse does not know of it."""
    try:
        visit.project.config("alerts", Alerts)
    except ConfigError as error:  # It may name any table.
        return f"No alert can be sent. {error if visit.operates else 'config/alerts.yaml needs mending.'}"
    return None


@router.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api", api=request.app.openapi())


def overview_values(overview: Overview) -> dict[str, Any]:
    """An overview's fields for a template, and its tables by the names that the gate's problems give."""
    return dict(overview) | {"by_name": {str(table.table): table for table in overview.tables}}
