"""The pages of checkpoints. Their buttons and forms call the REST API."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from fastapi import APIRouter, Request, Response

from karhutla_dq.console import editing
from karhutla_dq.console.batches import BatchVerdicts
from karhutla_dq.console.rendering import page
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.errors import DataError
from karhutla_dq.project.checkpoints import job_name, read_checkpoints

_PAGE = 20

router = APIRouter(include_in_schema=False)


@router.get("/checkpoints")
def checkpoints(request: Request, visit: Visitor) -> Response:
    files, dagster = visit.checkpoints(), visit.dagster
    since = {name: editing.created_at(visit.project, name) for name, file in files.items() if file.has_job}

    def ask() -> dict[str, Any]:
        deleted = dagster.deleted(read_checkpoints(visit.project))
        return {"last": dagster.last_whole_runs(since), "schedules": dagster.schedules(), "deleted": deleted}

    answers, trouble = _from_dagster(ask, {"last": {}, "schedules": {}, "deleted": []})
    verdicts = BatchVerdicts(
        visit.project, visit.warehouse, {table for file in files.values() for table in file.tables}
    )
    batches = {name: verdicts.of(files[name], start) for name, start in since.items()}
    by_job = {job_name(visit.project, name): file for name, file in files.items()}
    return page(request, "checkpoints", files=by_job, batches=batches, trouble=trouble, **answers)


@router.get("/new-checkpoint")
def new_checkpoint(request: Request, visit: Visitor, table: str = "") -> Response:
    return page(request, "checkpoint", name=None, file=None, version="", first_table=table, **_choices(visit))


@router.get("/checkpoints/{name}")
def checkpoint(request: Request, visit: Visitor, name: str, before: UUID | None = None) -> Response:
    runs, trouble = _from_dagster(lambda: visit.dagster.runs(name, _PAGE + 1, before=before), [])
    # The version is read first: if the file changes in between, saving is refused.
    deleted = runs and name not in read_checkpoints(visit.project)
    version = "" if deleted else editing.version_of(editing.content_of(visit.project, name))
    file, created = editing.visible(visit, name), editing.created_at(visit.project, name)
    batches = BatchVerdicts(visit.project, visit.warehouse, file.tables).of(file, created) if file else []
    history = {"runs": runs[:_PAGE], "has_more": len(runs) > _PAGE, "before": before, "created": created}
    values: dict[str, Any] = {"file": file, "batches": batches, "trouble": trouble, "first_table": ""}
    return page(request, "checkpoint", name=name, version=version, **history, **values, **_choices(visit))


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
