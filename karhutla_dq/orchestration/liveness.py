"""Tells a run that is going from one whose process has died, which Dagster would show as running for ever.

A run's process holds a lock on a file under .karhutla/running, and the system drops that lock when the process dies.
"""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder

_FOLDER = "running"
_LAUNCHED = [dg.DagsterRunStatus[name] for name in ("STARTING", "STARTED", "CANCELING")]
_KEPT_SECONDS = 7 * 86400


@contextmanager
def marked_alive(project: Project, run_id: str) -> Iterator[None]:
    """Shows through the block that this process works on the run. In a read-only project it shows nothing."""
    with ExitStack() as held:
        with suppress(ConfigError, OSError):
            draft = private_folder(project, _FOLDER) / f"{run_id}.{os.getpid()}.{uuid.uuid4().hex}.new"
            fcntl.flock(held.enter_context(draft.open("wb")), fcntl.LOCK_EX)
            held.callback(draft.rename(draft.with_suffix(".lock")).unlink, missing_ok=True)
        yield


def fail_dead_runs(project: Project, instance: dg.DagsterInstance) -> None:
    """Marks as failed each unfinished run whose process has died."""
    for path in (project.state / _FOLDER).glob("*.lock"):
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run_id, pid, *_ = path.name.split(".")
            run = instance.get_run_by_id(run_id)
            if run and _is_main_process(instance, run, pid):
                fail_unfinished(instance, run)
            if run or time.time() - path.stat().st_mtime > _KEPT_SECONDS:  # It may be another DAGSTER_HOME's.
                path.unlink()


def fail_launched_runs(instance: dg.DagsterInstance) -> None:
    """Marks as failed the unfinished runs that the UI or the daemon launched. Call it only while neither runs."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_LAUNCHED)):
        if run.remote_job_origin:
            fail_unfinished(instance, run)


def fail_unfinished(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    if run.status is dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run)
    elif not run.is_finished:
        instance.report_run_failed(run, "Its process ended before the run did.")


def was_cut_short(run: dg.DagsterRun) -> bool:
    """True if the run ended for another reason than its steps' own results."""
    crashed = run.status is dg.DagsterRunStatus.FAILURE and run.tags.get("dagster/failure_reason") != "STEP_FAILURE"
    return crashed or run.status is dg.DagsterRunStatus.CANCELED


def _is_main_process(instance: dg.DagsterInstance, run: dg.DagsterRun, pid: str) -> bool:
    """False for one step's process, whose death the run's own process reports."""
    for record in instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.ENGINE_EVENT).records:
        if first := record.event_log_entry.get_dagster_event().engine_event_data.metadata.get("pid"):
            return first.value == pid
    return True
