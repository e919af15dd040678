"""Runs a job in a command's own process, on the project's Dagster instance."""

import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import dagster as dg

from karhutla_dq.client.local import ensure_server
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.orchestration.alerts import alert_now
from karhutla_dq.orchestration.failures import is_explained
from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.orchestration.recording import Listener, listening
from karhutla_dq.project.project import Project

# Dagster would capture this process's output through two helper processes, and keep a copy of it.
# The class that turns this off has no public module to name it by.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def execute(project: Project, job: dg.JobDefinition, listener: Listener, tags: dict[str, str] | None = None) -> None:
    """Runs the job, tells `listener` each outcome, and sends the run's alerts.

    Raises if the run was interrupted, or failed in a way that no outcome explains.
    """
    run_id = str(uuid.uuid4())
    with _warehouse_starting(project), _instance(project) as instance, _event_log_kept_open(instance, run_id):
        with listening(listener):
            result = job.execute_in_process(_QUIET, instance, raise_on_error=False, run_id=run_id, tags=tags)
        alert_now(project, instance)
    failures = [event for event in result.all_events if event.is_step_failure]
    errors = [error for event in failures if not is_explained(event) and (error := event.step_failure_data.error)]
    interrupted = any(error.cls_name in ("DagsterExecutionInterruptedError", "KeyboardInterrupt") for error in errors)
    if interrupted or result.dagster_run.status is dg.DagsterRunStatus.CANCELED:
        raise KeyboardInterrupt
    if not result.success and not (failures and all(map(is_explained, failures))):
        cause = (errors[0].cause or errors[0]).message if errors else result.get_run_failure_event().message
        raise ConfigError(f"Dagster could not finish the run: {cause}")


@contextmanager
def _warehouse_starting(project: Project) -> Iterator[None]:
    """Starts the warehouse in the background. If it does not start, the first step that needs it will say why."""

    def start() -> None:
        with suppress(KarhutlaError, OSError):
            if not warehouse_url(project):
                ensure_server(project)

    starter = threading.Thread(target=start, daemon=True)
    starter.start()
    try:
        yield
    finally:
        starter.join()  # After Ctrl-C, the command can stop only a server that it can find.


def _instance(project: Project) -> dg.DagsterInstance:
    """Opens the instance in the project's Dagster home. Given a folder, `local_temp` is persistent."""
    home = str(dagster_home(project))
    try:
        return dg.DagsterInstance.local_temp(home, overrides={"compute_logs": _NO_CAPTURE})
    except dg.DagsterError as error:
        raise ConfigError(f"Dagster's home {home} cannot be used: {error}") from None


@contextmanager
def _event_log_kept_open(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds the event log's SQLite files open, which makes each event cheaper to store.

    Dagster connects afresh for each event, and SQLite merges and deletes its log whenever nobody is connected.
    """
    # Dagster has no public way to find these files.
    from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage

    log = instance.event_log_storage
    with ExitStack() as held:
        if isinstance(log, SqliteEventLogStorage):
            for shard in (INDEX_SHARD_NAME, run_id):
                with log.run_connection(shard):  # which creates the file
                    idle = held.enter_context(closing(sqlite3.connect(log.path_for_shard(shard))))
                    idle.execute("PRAGMA schema_version").fetchall()
        yield
