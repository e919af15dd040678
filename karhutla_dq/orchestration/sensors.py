"""The sensors that keep a project going. The warehouse says what is due, so a tick is one call, whatever the size."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.checkpoints import cancel_deleted
from karhutla_dq.orchestration.edits import file_stamps
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.jobs import project_job
from karhutla_dq.orchestration.liveness import fail_dead_runs, was_cut_short
from karhutla_dq.orchestration.resources import Loader, Reporter, Users, Verifier
from karhutla_dq.orchestration.tenants import require_sole_tenant
from karhutla_dq.project.checkpoints import read_checkpoints, tenant_name
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import Tables
from karhutla_dq.protocol.status import ListDueReports, ListDueSplits, ListDueTables
from karhutla_dq.protocol.upkeep import ListDueBuilds
from karhutla_dq.rules.rule import digest_of

if TYPE_CHECKING:
    from karhutla_dq.alerts.findings import RunFindings
    from karhutla_dq.alerts.outbox import RunLog
    from karhutla_dq.client.client import Client
    from karhutla_dq.orchestration.outcomes import RunOutcome

FIRST_RETRY_SECONDS = 300
LONGEST_RETRY_SECONDS = 6 * 3600
# A run that was killed on another machine stays STARTED for ever, unless Dagster's run monitoring is on.
PATIENCE_SECONDS = 1800

_ASKED_TAG = "karhutla/asked_at"
# Stands among the names that are due while the warehouse cannot say which are.
_UNKNOWN = "(the warehouse did not say)"
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]


class Chosen(dg.Config):
    names: list[str] | None = None
    """By default, all that are due."""


def split_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    def due(loader: Loader) -> dict[str, str]:
        if not _declared(loader.project).split_from:  # Such a project may have no token for a loader.
            return {}
        return {str(each.table): each.key for each in loader.connection.call(ListDueSplits()).tables}

    def split_due(client: "Client", names: Sequence[str]) -> Iterable["RunOutcome"]:
        from karhutla_dq.orchestration.steps import split

        return (outcome for name in names for outcome in split(client, TableName.parse(name)))

    does = "Splits each quarantined table whose rows or rules changed."
    return _when_due(project, users, "loader", "split_when_changed", "split_sources", does, due, split_due)


def build_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    def due(loader: Loader) -> dict[str, str]:
        built = {name for name, config in _declared(loader.project).tables.items() if config.sql}
        if not built:  # Such a project may have no token for a loader.
            return {}
        return {
            str(each.table): each.key for each in loader.connection.call(ListDueBuilds()).tables if each.table in built
        }

    def build_due(client: "Client", names: Sequence[str]) -> Iterable["RunOutcome"]:
        from karhutla_dq.orchestration.steps import load

        return (outcome for name in names for outcome in load(client, TableName.parse(name)))

    does = "Builds each stale table again, once its inputs have passed."
    return _when_due(project, users, "loader", "rebuild_when_stale", "rebuild_tables", does, due, build_due)


def revalidation_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    def due(verifier: Verifier) -> dict[str, str]:
        return {str(each.table): each.key for each in verifier.connection.call(ListDueTables()).tables}

    def validate_due(client: "Client", names: Sequence[str]) -> Iterable["RunOutcome"]:
        from karhutla_dq.client.steps import Step
        from karhutla_dq.orchestration.steps import validate

        sources = set(_declared(client.project).split_from.values())
        return validate(client, [Step(table, sets_aside=table in sources) for table in map(TableName.parse, names)])

    does = "Validates the tables that changed, or will soon be too old."
    return _when_due(project, users, "verifier", "revalidate_when_due", "revalidate", does, due, validate_due)


def report_sensor(project: Project, users: Users) -> dg.SensorDefinition:
    def due(reporter: Reporter) -> dict[str, str]:
        return {each.name: each.key for each in reporter.connection.call(ListDueReports()).reports}

    def issue_due(client: "Client", names: Sequence[str]) -> Iterable["RunOutcome"]:
        from karhutla_dq.client.checkpoints import issue_reports

        return issue_reports(client, names)

    does = "Issues each auto report when its gate opens on new snapshots."
    return _when_due(project, users, "reporter", "issue_when_open", "issue_reports", does, due, issue_due)


def alert_sensor(project: Project) -> dg.SensorDefinition:
    """Sends the alerts. A run_status_sensor would skip a run after an error, and share no cursor with `run`."""

    @dg.sensor(**_always_on(project, "alerts"), description="Tells config/alerts.yaml's channels what newly failed.")
    def sensor(context: dg.SensorEvaluationContext, verifier: Verifier) -> dg.SkipReason:
        from karhutla_dq.alerts.outbox import alert
        from karhutla_dq.orchestration.alerts import look_at_files, unread_runs

        # The files are read after an edit, and each hour so that a lasting failure is told again.
        files = digest_of([file_stamps(project), time.time() // 3600])

        def findings(log: "RunLog") -> Iterator["RunFindings"]:
            yield from unread_runs(project, context.instance, log)
            if files != context.cursor:
                yield look_at_files(project)

        fail_dead_runs(project, context.instance)
        troubles = alert(project, findings, lambda: verifier.connection)
        context.update_cursor(files)
        for trouble in troubles:
            context.log.warning(trouble)
        return dg.SkipReason(" ".join(troubles) or "No alert is waiting.")

    return sensor


def files_sensor(project: Project, jobs: Mapping[str, dg.JobDefinition]) -> dg.SensorDefinition:
    """Watches the checkpoints' files. `jobs` has each checkpoint's job, by the checkpoint's name."""

    @dg.sensor(
        **_always_on(project, "watch_checkpoint_files"),
        jobs=list(jobs.values()) or None,
        description="Cancels a deleted checkpoint's queued runs. Fails one run for a file that cannot be read.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        cancel_deleted(context.instance, project)
        # A broken file has lost its schedule, which nobody would notice. A failed run alerts.
        files = read_checkpoints(project).values()
        broken = {file.name: digest_of(file.problem)[:16] for file in files if file.problem and file.name in jobs}
        told = json.loads(context.cursor or "{}")
        yield from (dg.RunRequest(job_name=jobs[name].name) for name in broken if told.get(name) != broken[name])
        context.update_cursor(json.dumps(broken))

    return sensor


def _declared(project: Project) -> Tables:
    try:
        return project.declared
    except ConfigError:  # Every gate is closed, and an alert names the file.
        return Tables()


def _always_on(project: Project, name: str) -> dict[str, Any]:
    return {
        "name": tenant_name(project, name),
        "minimum_interval_seconds": max(round(project.settings.sensor_interval.total_seconds()), 1),
        "default_status": dg.DefaultSensorStatus.RUNNING,
    }


def _when_due(
    project: Project,
    users: Users,
    role: str,
    name: str,
    job_name: str,
    description: str,
    ask: Callable[[Any], Mapping[str, str]],
    work: Callable[["Client", Sequence[str]], Iterable["RunOutcome"]],
) -> dg.SensorDefinition:
    """Builds a sensor, and the job that does `work` on what is due.

    `ask` gets the role's resource. It returns each name that is due, with a key that changes when the cause does.
    """

    def due(context: dg.OpExecutionContext | dg.SensorEvaluationContext) -> Mapping[str, str]:
        with without_row_values("Asking what is due"):
            return ask(getattr(context.resources, role))

    @dg.op(name=work.__name__, out={}, required_resource_keys={role})
    def op(context: dg.OpExecutionContext, config: Chosen) -> Iterator[Any]:
        from karhutla_dq.orchestration.recording import as_events

        still = due(context)  # Asked again, since another run may have done it meanwhile.
        names = list(still) if config.names is None else [each for each in config.names if each in still]
        yield from as_events(context, project, work(getattr(context.resources, role).client(), names))

    # Ahead of a backfill's many runs, behind which a verdict could grow too old.
    tags = {"dagster/priority": "1"}

    @project_job(project, users, tenant_name(project, job_name), description, tags=tags)
    def job() -> None:
        op()

    @dg.sensor(**_always_on(project, name), job=job, description=description, required_resource_keys={role})
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if role == "verifier":
            require_sole_tenant(context)
        fail_dead_runs(project, context.instance)
        try:
            found = dict(due(context))
        except StepFailure as failure:  # A failed tick alerts nobody, so a run must ask again and fail.
            context.log.warning(failure.description)
            return _request(context, job, {_UNKNOWN: "failed"})
        if _waits(context).get(_UNKNOWN, {}).get("key") == "failed":  # And a run that passes ends that alert.
            found[_UNKNOWN] = "answered"
        return _request(context, job, found)

    return sensor


def _request(
    context: dg.SensorEvaluationContext, job: dg.JobDefinition, due: Mapping[str, str]
) -> dg.RunRequest | dg.SkipReason:
    """Asks for one run for all that is due. A name that stays due for the same cause waits longer each time.

    The cursor holds only those waits: losing it costs an early retry, and repeats nothing that was done.
    """
    now, (op,) = time.time(), job.graph.node_names()
    waits = {name: wait for name, wait in _waits(context).items() if due.get(name) == wait["key"]}
    # A run that was cut short says nothing of its names. But one of them may be what kills it, so this goes twice.
    young = [wait for wait in waits.values() if "asked" in wait and wait["pause"] <= 4 * FIRST_RETRY_SECONDS]
    cut_short = {asked for asked in {wait["asked"] for wait in young} if _was_cut_short(context.instance, job, asked)}
    for wait in young:
        wait["until"] = 0 if wait["asked"] in cut_short else wait["until"]
    if ready := [name for name in due if name not in waits or waits[name]["until"] <= now]:
        for run in _in_progress(context.instance, job, now):
            taken = set(run.run_config.get("ops", {}).get(op, {}).get("config", {}).get("names") or ready)
            ready = [name for name in ready if name not in taken]
    for name in ready:
        pause = min(4 * waits[name]["pause"], LONGEST_RETRY_SECONDS) if name in waits else FIRST_RETRY_SECONDS
        waits[name] = {"key": due[name], "pause": pause, "until": now + pause, "asked": str(now)}
    context.update_cursor(json.dumps({"format": 1, "waits": waits}))
    if not ready:
        return dg.SkipReason(
            f"Running, or waiting to try again: {', '.join(list(due)[:20])}" if due else "None is due."
        )
    return dg.RunRequest(run_config=dg.RunConfig({op: Chosen(names=ready)}), tags={_ASKED_TAG: str(now)})


def _waits(context: dg.SensorEvaluationContext) -> dict[str, Any]:
    return dict(json.loads(context.cursor or "{}").get("waits", {}))


def _was_cut_short(instance: dg.DagsterInstance, job: dg.JobDefinition, asked: str) -> bool:
    return any(map(was_cut_short, instance.get_runs(dg.RunsFilter(job_name=job.name, tags={_ASKED_TAG: asked}))))


def _in_progress(instance: dg.DagsterInstance, job: dg.JobDefinition, now: float) -> Iterator[Any]:
    for record in instance.get_run_records(dg.RunsFilter(job_name=job.name, statuses=_UNFINISHED, tags=job.tags)):
        age = now - (record.start_time or record.create_timestamp.timestamp())
        if record.dagster_run.status is dg.DagsterRunStatus.QUEUED or age < PATIENCE_SECONDS:
            yield record.dagster_run
