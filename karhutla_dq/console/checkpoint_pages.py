"""The pages of checkpoints. Their buttons and forms call the REST API."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from karhutla_dq.console import editing
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.errors import DataError
from karhutla_dq.project.checkpoints import job_name, read_checkpoints

router = APIRouter(include_in_schema=False)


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
