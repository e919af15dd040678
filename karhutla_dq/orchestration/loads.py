"""The job and the schedule of a table that has a file for each day.

The table's asset has no partitions: its checks and its reports are about all of it, and one run may hold tables whose
calendars differ. So the days are on this job, where Dagster's backfill page finds them.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import dagster as dg

from karhutla_dq.orchestration.assets import batches_asked, is_forced
from karhutla_dq.orchestration.jobs import job_schedule, project_job
from karhutla_dq.orchestration.keys import op_name, table_key
from karhutla_dq.orchestration.outline import TableOutline
from karhutla_dq.orchestration.resources import Loader, Users
from karhutla_dq.project.checkpoints import tenant_name
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.project import Project

_CATCH_UP_TAG = "karhutla/catch_up"
"""A scheduled run has it, and loads every day that is missing or changed, and not just its partition."""


def load_job(project: Project, table: TableOutline, users: Users) -> dg.JobDefinition:
    assert table.config.partition
    name = tenant_name(project, op_name("files", table_key(table.name)))

    @dg.op(name=f"load__{name}", out={})
    def load(context: dg.OpExecutionContext, loader: Loader) -> Iterator[Any]:
        from karhutla_dq.orchestration import recording, steps

        client, batches = loader.client(), None if _CATCH_UP_TAG in context.run.tags else batches_asked(context)
        outcomes = steps.load(client, table.name, batches, force=is_forced(context))
        if table.config.quarantine:  # Nobody attends this job, and a stale split keeps the gate closed.
            outcomes = chain(outcomes, steps.split(client, table.name))
        yield from recording.as_events(context, project, outcomes)

    description = f"Loads {table.config.file} into {table.name}."

    @project_job(project, {"loader": users["loader"]}, name, description, partitions=[table.config.partition])
    def job() -> None:
        load()

    return job


def load_schedule(project: Project, table: TableOutline, job: dg.JobDefinition) -> dg.ScheduleDefinition | None:
    schedule, partition, zone = table.config.schedule, table.config.partition, project.settings.timezone
    if not schedule or not partition:
        return None

    def launch(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        # By the tick's own time, so that a run that waits in the queue past midnight still loads its day.
        due = Period.of(context.scheduled_execution_time.astimezone(zone).date(), partition.by).previous
        if not any(partition.parts_of(due)):
            return dg.SkipReason(f"{due.label} is outside the partition of {table.name}.")
        return dg.RunRequest(partition_key=due.label, tags={_CATCH_UP_TAG: "true"})

    return job_schedule(project, job, schedule, launch)
