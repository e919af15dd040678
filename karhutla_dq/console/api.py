"""The REST API under /api/v1/checkpoints. The pages make their changes through it too."""

from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.security import HTTPBearer
from pydantic import ConfigDict, Field, field_validator

from karhutla_dq.client.steps import checkpoint_problems, steps_of
from karhutla_dq.console import editing
from karhutla_dq.console.dagster import Run
from karhutla_dq.console.visitor import Visit, Visitor
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import (
    Checkpoint,
    CheckpointValidation,
    checkpoint_path,
    read_checkpoint,
)
from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.partitions import split_batches
from karhutla_dq.protocol.operations import RecordOperation
from karhutla_dq.strict import Strict

PREFIX = "/api/v1/checkpoints"


class Refusal(Strict):
    detail: str


router = APIRouter(
    prefix=PREFIX,
    # Named for OpenAPI's sake. The token has been checked before any route is reached.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={"default": {"model": Refusal, "description": "A refusal, and why"}},
)


def _operator(visit: Visitor) -> Visit:
    visit.warehouse.call(RecordOperation())
    return visit


Operator = Annotated[Visit, Depends(_operator)]
Seen = Annotated[str | None, Header(alias="If-Match", description="The ETag that you read. 412 if the file is newer.")]


class _Body(Strict):
    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a deferred one


class NewSchedule(Schedule, _Body):
    pass


def _in_full(name: Any) -> Any:
    if name is None:
        raise ValueError("name the table")
    try:
        return str(TableName.as_typed(name)) if isinstance(name, str) else name
    except ConfigError as error:
        raise ValueError(str(error)) from None


class _TypedCheckpoint(Checkpoint, _Body):
    @field_validator("validations", mode="before")
    @classmethod
    def _take_short_names(cls, validations: Any) -> Any:
        """The pages show a table of warehouse.main by its last part, so people type that."""
        if not isinstance(validations, list):
            return validations
        return [
            each | {"table": _in_full(each["table"])} if isinstance(each, dict) and "table" in each else each
            for each in validations
        ]


class NamedCheckpoint(_TypedCheckpoint):
    name: str


class EditedCheckpoint(_TypedCheckpoint):
    name: str | None = Field(default=None, description="If given, it must be the name in the path.")


class BrokenCheckpoint(Strict):
    name: str
    problem: str


class Subset(_Body):
    batch_definition_ids: list[Annotated[str, Field(max_length=200)]] = Field(
        min_length=1,
        max_length=5000,
        description="Days, months, ranges such as 2024-01-01..2024-01-31, or named batches.",
    )


@router.get("")
def list_checkpoints(visit: Visitor) -> list[NamedCheckpoint | BrokenCheckpoint]:
    """Every checkpoint. One whose file cannot be read has a `problem`."""
    return [
        NamedCheckpoint(name=name, **dict(file.checkpoint))
        if file.checkpoint
        else BrokenCheckpoint(name=name, problem=str(file.problem))
        for name, file in visit.checkpoints().items()
    ]


@router.post("", status_code=201)
def create_checkpoint(visit: Operator, checkpoint: NamedCheckpoint, response: Response) -> NamedCheckpoint:
    """Writes its file. 409 if the name is taken."""
    editing.save(visit, checkpoint.name, _unnamed(checkpoint), new=True)
    response.headers["Location"] = f"{PREFIX}/{checkpoint.name}"
    return get_checkpoint(visit, checkpoint.name, response)


@router.get("/{name}")
def get_checkpoint(visit: Visitor, name: str, response: Response) -> NamedCheckpoint:
    """One checkpoint, and its `ETag`."""
    file = editing.visible(visit, name)
    if file and file.problem:
        raise ConfigError(file.problem)
    response.headers["ETag"] = editing.version_of(editing.content_of(visit.project, name))
    return NamedCheckpoint(name=name, **dict(read_checkpoint(visit.project, name)))


@router.put("/{name}")
def edit_checkpoint(
    visit: Operator, name: str, checkpoint: EditedCheckpoint, response: Response, seen: Seen = None
) -> NamedCheckpoint:
    """Replaces it. Keys that stay the same keep their comments in the file."""
    if checkpoint.name not in (None, name):
        raise ConfigError("A checkpoint's history hangs on its name. To rename it, create another and delete this one")
    editing.save(visit, name, _unnamed(checkpoint), seen=seen)
    return get_checkpoint(visit, name, response)


@router.delete("/{name}", status_code=204)
def delete_checkpoint(visit: Operator, name: str, seen: Seen = None) -> None:
    """Removes its file, schedule and queued runs. Its past runs and validations stay."""
    editing.delete(visit, name, seen)


@router.put("/{name}/schedule")
def set_schedule(visit: Operator, name: str, schedule: NewSchedule, seen: Seen = None) -> NewSchedule:
    """Runs it on a cron line, in the given time zone or else the project's."""
    _reschedule(visit, name, Schedule(**dict(schedule)), seen)
    return schedule


@router.delete("/{name}/schedule", status_code=204)
def remove_schedule(visit: Operator, name: str, seen: Seen = None) -> None:
    """Removes its schedule, so that it runs only when asked."""
    _reschedule(visit, name, None, seen)


@router.post("/{name}/run", status_code=202)
def run(visit: Operator, name: str, response: Response) -> Run:
    """Launches it in Dagster. Poll the address in `Location`."""
    return _launch(visit, name, [], response)


@router.post("/{name}/run-subset", status_code=202)
def run_subset(visit: Operator, name: str, subset: Subset, response: Response) -> Run:
    """Launches it on these batches alone. A batch neither opens nor closes the gate, and no report is issued."""
    return _launch(visit, name, split_batches(",".join(subset.batch_definition_ids)), response)


@router.get("/{name}/runs")
def list_runs(
    visit: Visitor, name: str, limit: Annotated[int, Query(ge=1, le=1000)] = 50, before: UUID | None = None
) -> list[Run]:
    """Lists its runs, newest first, even after it has been deleted. `before` a run's id gives the next page."""
    checkpoint_path(visit.project, name)
    editing.visible(visit, name)
    return visit.dagster.runs(name, limit, before=before)


@router.get("/{name}/runs/{run_id}")
def get_run(visit: Visitor, name: str, run_id: UUID) -> Run:
    """`pending` in the queue, `claimed` as it runs, then `success`, or `failed` on a critical failure or an error."""
    editing.visible(visit, name)
    if not (found := visit.dagster.runs(name, run_id=str(run_id))):
        raise HTTPException(404, f"{name[:120]!r} has no run {run_id}")
    return found[0]


def _unnamed(checkpoint: Checkpoint) -> Checkpoint:
    return Checkpoint(**{key: getattr(checkpoint, key) for key in Checkpoint.model_fields})


def _reschedule(visit: Visit, name: str, schedule: Schedule | None, seen: str | None) -> None:
    with editing.one_at_a_time:
        editing.content_of(visit.project, name)
        changed = read_checkpoint(visit.project, name).model_copy(update={"schedule": schedule})
        editing.save(visit, name, changed, seen=seen)


def _launch(visit: Visit, name: str, batches: list[str], response: Response) -> Run:
    content, checkpoint = editing.content_of(visit.project, name), read_checkpoint(visit.project, name)
    if batches:
        steps, _ = steps_of(visit.project, checkpoint, batches)
        sliced = [
            CheckpointValidation(table=step.table, suite=step.suite, batch=",".join(step.batches)) for step in steps
        ]
        for problem in checkpoint_problems(visit.project, Checkpoint(validations=tuple(sliced))):
            raise ConfigError(problem)
    job, asked = visit.dagster.locate(name), ",".join(batches) or None
    editing.record(visit, "run", name, content, asked)
    launched = visit.dagster.launch(job, name, visit.identity, asked)
    response.headers["Location"] = f"{PREFIX}/{name}/runs/{launched.run_id}"
    return launched
