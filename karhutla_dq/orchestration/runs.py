"""Runs a project's assets and checks through Dagster, in this process, and says what became of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

import dagster as dg

from karhutla_dq.errors import ConfigError, Refused
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.orchestration.build import ROLES, definitions_of
from karhutla_dq.orchestration.checkpoints import checkpoint_job
from karhutla_dq.orchestration.execution import execute
from karhutla_dq.orchestration.failures import StepFailure
from karhutla_dq.orchestration.keys import file_key, own_key, report_key, table_key
from karhutla_dq.orchestration.markdown import plain
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.steps import Observer
from karhutla_dq.project.checkpoints import BATCHES_TAG, read_checkpoints, tenant_name
from karhutla_dq.project.partitions import split_batches
from karhutla_dq.project.project import Project

_JOB = "karhutla_dq_run"
_TOLD = ("StepFailure", "DagsterAssetCheckFailedError")


class State(Enum):
    DONE = auto()
    FAILED = auto()
    """A critical rule failed, or the warehouse refused the report."""
    ERROR = auto()
    """It could not run."""
    SKIPPED = auto()


@dataclass(frozen=True)
class CheckOutcome:
    name: str
    passed: bool
    critical: bool
    demand: str
    summary: str


@dataclass
class Outcome:
    kind: Literal["file", "table", "report"]
    name: str
    state: State = State.SKIPPED
    rows: int | None = None
    report_id: str | None = None
    location: str | None = None
    checks: list[CheckOutcome] = field(default_factory=list)
    message: str = ""
    """Why it is not done. It may quote a row, so it is for the person who started the run, and for no log."""


def run_assets(
    project: Project,
    names: Sequence[str] = (),
    *,
    only: bool = False,
    load: bool = True,
    batches: Sequence[str] = (),
    progress: Callable[[str], None] = lambda step: None,
) -> list[Outcome]:
    """Runs the named tables and reports, or else all. Unless `only`, whatever they need is loaded and checked first."""
    outline = Outline(project)
    outcomes = _choose(outline, names, only)
    tags = {BATCHES_TAG: ",".join(split_batches(",".join(batches)))} if batches else {}
    dated = {str(table.name) for table in outline.tables.values() if table.config.dated_files}
    if batches and not outline.blockers and dated.isdisjoint(each.name for each in outcomes.values()):
        raise ConfigError("--batch picks the days to load, and no table of this run has {date} in its file")
    definitions = definitions_of(outline)
    graph = definitions.resolve_asset_graph()
    chosen = {own_key(outline.tenant, key): outcome for key, outcome in outcomes.items()}
    if outline.blockers:  # Every table's checks would only repeat the problem.
        chosen = {key: outcome for key, outcome in chosen.items() if outcome.kind == "file"}
    # Without `load`, a table is only checked, as it stands.
    keys = [key for key, outcome in chosen.items() if load or outcome.kind != "table"]
    checks = [check for check in graph.asset_check_keys if check.asset_key in chosen]
    errors: dict[str, BaseException | None] = {}

    @dg.failure_hook
    def keep_error(context: dg.HookContext) -> None:
        errors[context.step_key] = context.op_exception

    selection = dg.AssetSelection.assets(*keys) | dg.AssetSelection.checks(*checks)
    name = tenant_name(project, _JOB) if outline.tenant else _JOB
    jobs = dg.Definitions(jobs=[dg.define_asset_job(name, selection, hooks={keep_error})])
    job = dg.Definitions.merge(definitions, jobs).resolve_job_def(name)
    owners: dict[str, list[dg.AssetKey]] = {graph.assets_def_for_key(each).op.name: [each.asset_key] for each in checks}
    for key in keys:
        owners.setdefault(graph.get(key).assets_def.op.name, []).append(key)

    def announce(entry: dg.EventLogEntry) -> None:
        if entry.dagster_event_type == dg.DagsterEventType.STEP_START:
            progress(chosen[owners[str(entry.step_key)][0]].name)

    result = execute(project, job, tags, announce)
    for event in result.all_events:
        for key in owners.get(step := str(event.step_key), ()):
            if not event.is_step_materialization or event.asset_key == key:
                _note(chosen[key], event, errors.get(step), job)
    _explain_skips(outline, outcomes)
    if not result.success and not any(event.is_step_failure for event in result.all_events):
        raise ConfigError(f"Dagster could not finish the run: {result.get_run_failure_event().message}")
    return list(outcomes.values())


def run_checkpoint(project: Project, name: str, observe: Observer) -> None:
    """Runs a checkpoint's job, and tells `observe` of each validation and report."""
    told: list[Any] = []

    def tell(outcome: Any) -> None:
        told.append(outcome)
        observe(outcome)

    users = {role: user(project_dir=str(project.root)) for role, user in ROLES.items()}
    job = checkpoint_job(project, read_checkpoints(project)[name], users, tell)
    result = execute(project, job)
    errors = [event.step_failure_data.error for event in result.all_events if event.is_step_failure]
    # `observe` has heard of the ops' own failures, unless they came before the first validation.
    if not result.success and not (told and errors and all(e and e.cls_name in _TOLD for e in errors)):
        cause = next((error.message for error in errors if error), result.get_run_failure_event().message)
        raise ConfigError(f"Dagster could not finish the run: {cause}")


def _choose(outline: Outline, names: Sequence[str], only: bool) -> dict[dg.AssetKey, Outcome]:
    files = {file_key(label): Outcome("file", label) for label in outline.broken}
    tables: Iterable[TableName] = outline.tables
    reports: Iterable[str] = outline.reports
    if names:
        found = [_find(outline, name) for name in names]
        reports = [each for each in found if isinstance(each, str)]
        tables = [each for each in found if isinstance(each, TableName)]
        if not only:
            tables = outline.needed_for([*tables, *(t for report in reports for t in outline.reports[report].tables)])
        files = {key: file for key, file in files.items() if file.name in outline.blockers}
    elif not (files or outline.tables or outline.reports):
        raise ConfigError(
            f"{outline.project.root} has nothing to run: no config/tables.yaml, config/reports.yaml or suites/. "
            "Go to a project's folder, or name it with --project"
        )
    return (
        files
        | {table_key(table): Outcome("table", str(outline.tables[table].name)) for table in sorted(tables)}
        | {report_key(report): Outcome("report", report) for report in reports}
    )


def _find(outline: Outline, name: str) -> TableName | str:
    """A report by its name, a table by its name or the end of it, or either by its asset key."""
    reports = [report for report in outline.reports if name in (report, report_key(report).to_user_string())]
    ending = tuple(map(fold, split_name(name)))
    tables = [
        table
        for table in outline.tables
        if table.key[-len(ending) :] == ending or name == table_key(table).to_user_string()
    ]
    found: list[TableName | str] = [*reports, *tables]
    if len(found) == 1:
        return found[0]
    if found:
        choices = [*(report_key(report).to_user_string() for report in reports), *map(str, tables)]
        raise ConfigError(f"{name!r} could be {' or '.join(choices)}. Name one of them")
    known = [*outline.reports, *(text for table in outline.tables for text in (table.table, str(table)))]
    unread = "".join(f"\n{problem}" for problem in outline.broken.values())
    raise ConfigError(f"The project has no table or report {name!r}.{did_you_mean(name, known)}{unread}")


def _note(outcome: Outcome, event: dg.DagsterEvent, error: BaseException | None, job: dg.JobDefinition) -> None:
    kind = dg.DagsterEventType
    if event.event_type in (kind.ASSET_MATERIALIZATION, kind.ASSET_OBSERVATION):
        recorded = (
            event.materialization if event.is_step_materialization else event.asset_observation_data.asset_observation
        )
        facts: dict[str, Any] = {name: value.value for name, value in recorded.metadata.items()}
        outcome.rows = facts.get("dagster/row_count")
        outcome.report_id, outcome.location = facts.get("report_id"), facts.get("location")
    elif event.event_type == kind.ASSET_CHECK_EVALUATION:
        check = event.asset_check_evaluation_data
        spec = job.asset_layer.asset_graph.get_check_spec(check.asset_check_key)
        demand = plain(spec.description or "")
        critical = check.severity is dg.AssetCheckSeverity.ERROR
        if "validation_id" in check.metadata:  # The others stand for a broken file, which the step's error tells of.
            outcome.checks.append(
                CheckOutcome(check.check_name, check.passed, critical, demand, check.description or "")
            )
        if critical and "error" in check.metadata:  # No quarantine can set rows aside by such a rule.
            outcome.state = State.FAILED
    elif event.is_step_success and outcome.state is not State.FAILED:
        outcome.state = State.DONE
    elif event.is_step_failure:
        cause = error.error or error.description if isinstance(error, StepFailure) else error
        if any(check.critical and not check.passed for check in outcome.checks) and not isinstance(error, StepFailure):
            outcome.state = State.FAILED
        elif (
            outcome.kind == "report" and isinstance(cause, Refused) and cause.reason.startswith(("The gate", "Report"))
        ):
            outcome.state, outcome.message = State.FAILED, cause.reason
        else:
            outcome.state, outcome.message = State.ERROR, str(cause or event.message)


def _explain_skips(outline: Outline, outcomes: dict[dg.AssetKey, Outcome]) -> None:
    def blame(parents: Iterable[TableName]) -> str:
        words = {State.FAILED: "failed its checks", State.ERROR: "has an error", State.SKIPPED: "was not built"}
        upstream = [outcomes[table_key(parent)] for parent in sorted(parents) if table_key(parent) in outcomes]
        reasons = [f"{label} cannot be read" for label in outline.blockers]
        reasons = reasons or [f"{each.name} {words[each.state]}" for each in upstream if each.state in words]
        return ", and ".join(reasons)

    behind = {table_key(name): table.parents for name, table in outline.tables.items()}
    behind |= {report_key(name): report.tables for name, report in outline.reports.items()}
    for key, outcome in outcomes.items():
        if outcome.state is State.SKIPPED:
            outcome.message = blame(behind[key])
