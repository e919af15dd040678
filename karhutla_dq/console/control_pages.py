"""A control's page: its breaks, or its figures and their usual range. They are read now, as the visitor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from karhutla_dq.advice.listings import listings_of
from karhutla_dq.client.tables import WarehouseTable, open_table
from karhutla_dq.console.band_chart import band_chart
from karhutla_dq.console.downloads import csv_download
from karhutla_dq.console.figures import PAGE_ROWS, Grid
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.engine.run import table_of
from karhutla_dq.formats.controls.control import Control
from karhutla_dq.formats.controls.usual import Usual
from karhutla_dq.names import TableName
from karhutla_dq.protocol.status import GetHistory, ListReadable
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import SUMMARY
from karhutla_dq.rules.results import RuleResult

_CHARTED = 90

router = APIRouter(include_in_schema=False)


@router.get("/control")
def control(request: Request, visit: Visitor, table: str, name: str) -> Response:
    which = TableName.as_typed(table)
    standing = visit.warehouse.call(GetHistory(table=which))
    values: dict[str, Any] = {"now": None, "breaks": None, "chart": None, "withheld": None}
    try:
        with _judged(visit, which, name) as (opened, result):
            check = result.rule.check
            assert isinstance(check, Control)
            if isinstance(check, Usual):
                values["chart"] = band_chart(check.history(table_of(opened.dataset), _CHARTED))
                values["grain"] = check.grain if check.partition else None
            for listing in listings_of(opened.dataset, result):
                with listing.rows(PAGE_ROWS) as rows:
                    values["breaks"] = Grid.of(rows, check.keys)
            values["now"] = result
    except RuleError as error:
        values["withheld"] = error.message
    return page(request, "control", table=standing, name=name, **values)


@router.get("/breaks.csv")
def breaks(visit: Visitor, table: str, name: str) -> Response:
    try:
        with _judged(visit, TableName.as_typed(table), name) as (opened, result):
            listings = listings_of(opened.dataset, result)
            if not listings:
                raise HTTPException(404, f"{name} has no breaks now")
            with listings[0].rows() as rows:
                return csv_download("breaks.csv", rows)
    except RuleError as error:
        raise HTTPException(409, f"The breaks cannot be shown: {error.message}") from None


@contextmanager
def _judged(visit: Visit, table: TableName, name: str) -> Iterator[tuple[WarehouseTable, RuleResult]]:
    """Runs one control, and publishes nothing. Raises RuleError unless the visitor sees all that it reads."""
    with open_table(visit.project, visit.warehouse, table) as opened:
        suites = (file.suite for file in visit.project.suites.of(table) if file.suite)
        for suite, rule in ((each, rule) for each in suites for rule in each.rules):
            if rule.name == name and isinstance(rule.check, Control):
                others = list(rule.check.reads_elsewhere())
                if visit.warehouse.call(ListReadable(tables=others)).tables != others:  # A refusal would name it.
                    raise RuleError(ErrorCode.QUERY_FAILED, "it reads a table that you may not read")
                opened.surroundings.require_plain_sight(rule.check)
                (result,) = opened.run(replace(suite, rules=(rule,)), SUMMARY).results
                if result.error:
                    raise result.error
                yield opened, result
                return
    raise HTTPException(404, f"config/tables.yaml gives {table} no control {name!r}")
