"""All that runs by itself: the jobs and schedules of checkpoints and daily loads, and the sensors."""

import dagster as dg

from karhutla_dq.orchestration.alerts import alert_sensor
from karhutla_dq.orchestration.checkpoints import checkpoint_job, checkpoint_schedule
from karhutla_dq.orchestration.loads import load_job, load_schedule
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.sensors import files_sensor, report_sensor, revalidation_sensor, split_sensor
from karhutla_dq.orchestration.steps import Users


def automation(outline: Outline, users: Users) -> dg.Definitions:
    """The sensors are there even with nothing to do yet, since they read the project's files at each tick."""
    project, jobs, schedules, sensors = outline.project, {}, [], []
    if "config/project.yaml" in outline.broken:
        return dg.Definitions()  # Not even the tenant is known.
    if "verifier" in users:
        files = [file for file in outline.checkpoints.values() if file.has_job]
        jobs = {file.name: checkpoint_job(project, file, users) for file in files}
        schedules = [schedule for file in files if (schedule := checkpoint_schedule(project, file, jobs[file.name]))]
        sensors += [revalidation_sensor(project, users), files_sensor(project, jobs), alert_sensor(project)]
    dated = [table for table in outline.tables.values() if table.config.dated_files and "loader" in users]
    loads = [load_job(project, table, users) for table in dated]
    schedules += filter(None, (load_schedule(project, table, job) for table, job in zip(dated, loads, strict=True)))
    if "loader" in users:
        sensors.append(split_sensor(project, users))
    if "reporter" in users:
        sensors.append(report_sensor(project, users))
    return dg.Definitions(jobs=[*jobs.values(), *loads], schedules=schedules, sensors=sensors)
