"""Runs a job in a command's own process, on the project's Dagster instance."""

import os
import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import dagster as dg
import sqlalchemy

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.alerts import alert_now
from karhutla_dq.orchestration.failures import is_explained
from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.orchestration.jobs import project_job
from karhutla_dq.orchestration.liveness import fail_dead_runs, fail_launched_runs, fail_unfinished, marked_alive
from karhutla_dq.orchestration.outcomes import RunOutcome
from karhutla_dq.orchestration.recording import Listener, as_events, listening
from karhutla_dq.orchestration.shown import Shown
from karhutla_dq.project.checkpoints import tenant_name
from karhutla_dq.project.project import Project

# Dagster would capture this process's output through two helper processes, and keep a copy of it.
# The class that turns this off has no public module to name it by.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_JOB = "karhutla_dq_run"
_PATIENT = {"timeout": 30}
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def record_walk(
    project: Project, outcomes: Iterable[RunOutcome], listener: Listener, shown: Shown, tags: dict[str, str]
) -> None:
    """Takes the outcomes within one step of a Dagster run, which gives each asset and check its own events."""
    name = tenant_name(project, _JOB) if project.settings.tenant else _JOB

    @dg.op(name="load_check_and_report", out={})
    def step(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from as_events(context, project, outcomes, shown)

    @project_job(project, {}, name, "What `karhutla-dq run` did.")
    def job() -> None:
        step()

    execute(project, job, listener, tags)


def execute(project: Project, job: dg.JobDefinition, listener: Listener, tags: dict[str, str] | None = None) -> None:
    """Runs the job, tells `listener` each outcome, and sends the run's alerts.

    Raises if the run was interrupted, or failed in a way that no outcome explains.
    """
    run_id = str(uuid.uuid4())
    with _instance(project) as instance, _connections_kept(instance):
        fail_dead_runs(project, instance)
        try:
            with marked_alive(project, run_id), listening(listener):
                result = job.execute_in_process(_QUIET, instance, raise_on_error=False, run_id=run_id, tags=tags)
        finally:
            if run := instance.get_run_by_id(run_id):
                fail_unfinished(instance, run)
            alert_now(project, instance)
    failures = [event for event in result.all_events if event.is_step_failure]
    errors = [error for event in failures if not is_explained(event) and (error := event.step_failure_data.error)]
    interrupted = any(error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt") for error in errors)
    if interrupted or result.dagster_run.status is dg.DagsterRunStatus.CANCELED:
        raise KeyboardInterrupt
    if not result.success and not (failures and all(map(is_explained, failures))):
        cause = (errors[0].cause or errors[0]).message if errors else result.get_run_failure_event().message
        raise ConfigError(f"Dagster could not finish the run: {cause}")


def end_abandoned_runs(project: Project) -> None:
    """Fails the runs that a stopped `dev` left unfinished, and sends their alerts."""
    with _instance(project) as instance:
        fail_dead_runs(project, instance)
        if not os.environ.get("DAGSTER_HOME"):  # The user's own may have other launchers.
            fail_launched_runs(instance)
        alert_now(project, instance)


def _instance(project: Project) -> dg.DagsterInstance:
    """Opens the instance in the project's Dagster home. Given a folder, `local_temp` is persistent."""
    home = str(dagster_home(project))
    try:
        return dg.DagsterInstance.local_temp(home, overrides={"compute_logs": _NO_CAPTURE})
    except dg.DagsterError as error:
        raise ConfigError(f"Dagster's home {home} cannot be used: {error}") from None


def _sync_less(connection: sqlite3.Connection, _: object) -> None:
    """A power cut may then cost the history its last events, and cannot damage it. The ledger is the record."""
    connection.execute("PRAGMA synchronous = NORMAL")


@contextmanager
def _connections_kept(instance: dg.DagsterInstance) -> Iterator[None]:
    """Has a SQLite event log reuse its connections, which makes each event several times cheaper to store.

    Left alone it makes an engine for each statement, and so connects, compiles the SQL and merges its log each time.
    """
    # Dagster has no public way to give this storage an engine.
    from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage

    log = instance.event_log_storage
    if not isinstance(log, SqliteEventLogStorage):
        yield
        return
    afresh, engines = log._connect, dict[str, sqlalchemy.Engine]()

    @contextmanager
    def connect(shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in engines:
            with afresh(shard):  # which creates the file and its tables
                engines[shard] = sqlalchemy.create_engine(log.conn_string_for_shard(shard), connect_args=_PATIENT)
                sqlalchemy.event.listen(engines[shard], "connect", _sync_less)
        with log._db_lock, engines[shard].begin() as connection:
            yield connection

    log._connect = connect  # type: ignore[method-assign]
    log.has_table = cache(log.has_table)  # type: ignore[method-assign]
    try:
        yield
    finally:
        del log._connect, log.has_table
        for engine in engines.values():
            engine.dispose()
