"""Runs a project's assets and checks through Dagster, in this process, and says what became of each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

import dagster as dg

from karhutla_dq.client.checkpoints import CheckpointOutcome, Note, ReportFailed, ReportIssued, StepOutcome
from karhutla_dq.client.steps import Step
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.orchestration.build import ROLES, definitions_of
from karhutla_dq.orchestration.checkpoints import checkpoint_job
from karhutla_dq.orchestration.execution import execute
from karhutla_dq.orchestration.keys import file_key, own_key, report_key, table_key
from karhutla_dq.orchestration.outcomes import (
    CheckedRule,
    FileBroken,
    RunOutcome,
    Started,
    TableChecked,
    TableFailed,
    TableObserved,
    TableWritten,
)
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.project.checkpoints import BATCHES_TAG, read_checkpoints, tenant_name
from karhutla_dq.project.partitions import split_batches
from karhutla_dq.project.project import Project

_JOB = "karhutla_dq_run"


class AssetState(Enum):
    DONE = auto()
    FAILED = auto()
    """A critical rule failed, or the warehouse refused the report."""
    ERROR = auto()
    """It could not run."""
    SKIPPED = auto()


@dataclass
class AssetSummary:
    """All that a run did to one table, report or broken file."""

    kind: Literal["file", "table", "report"]
    name: str
    ran: bool = False
    rules_passed: bool = True
    """False if a critical rule failed, and no quarantine sets its rows aside."""
    errors: list[Exception] = field(default_factory=list)
    """They may quote a row, so they are for the person who started the run, and for no log."""
    blocked_by: str = ""
    """Why it did not run."""
    rows: int | None = None
    report_id: str | None = None
    location: str | None = None
    checks: Sequence[CheckedRule] = ()

    @property
    def state(self) -> AssetState:
        if not all(isinstance(error, KarhutlaError) and error.is_verdict for error in self.errors):
            return AssetState.ERROR
        if self.errors or not self.rules_passed:
            return AssetState.FAILED
        return AssetState.DONE if self.ran else AssetState.SKIPPED


def run_assets(
    project: Project,
    names: Sequence[str] = (),
    *,
    only: bool = False,
    load: bool = True,
    batches: Sequence[str] = (),
    progress: Callable[[str], None] = lambda step: None,
) -> list[AssetSummary]:
    """Runs the named tables and reports, or else all. Unless `only`, whatever they need is loaded and checked first."""
    outline = Outline(project)
    summaries = _choose(outline, names, only)
    tags = {BATCHES_TAG: ",".join(split_batches(",".join(batches)))} if batches else {}
    dated = {str(table.name) for table in outline.tables.values() if table.config.dated_files}
    if batches and not outline.blockers and dated.isdisjoint(each.name for each in summaries.values()):
        raise ConfigError("--batch picks the days to load, and no table of this run has {date} in its file")
    definitions = definitions_of(outline)
    # With a file that blocks everything, every table's checks would only repeat its problem.
    chosen = {
        own_key(outline.tenant, key): each
        for key, each in summaries.items()
        if each.kind == "file" or not outline.blockers
    }
    # Without `load`, a table is only checked, as it stands.
    keys = [key for key, each in chosen.items() if load or each.kind != "table"]
    checks = [check for check in definitions.resolve_asset_graph().asset_check_keys if check.asset_key in chosen]
    selection = dg.AssetSelection.assets(*keys) | dg.AssetSelection.checks(*checks)
    name = tenant_name(project, _JOB) if outline.tenant else _JOB
    job = dg.Definitions.merge(definitions, dg.Definitions(jobs=[dg.define_asset_job(name, selection)]))

    def listen(outcome: RunOutcome) -> None:
        if isinstance(outcome, Started):
            progress(outcome.name)
        elif not isinstance(outcome, Note):
            _summarize(outcome, summaries)

    execute(project, job.resolve_job_def(name), listen, tags)
    _explain_skips(outline, summaries)
    return list(summaries.values())


def run_checkpoint(project: Project, name: str, observe: Callable[[CheckpointOutcome], None]) -> None:
    """Runs a checkpoint's job, and tells `observe` of each validation and report."""

    def listen(outcome: RunOutcome) -> None:
        if isinstance(outcome, Note | StepOutcome | ReportIssued | ReportFailed):
            observe(outcome)
        elif isinstance(outcome, TableFailed):
            observe(StepOutcome(Step(outcome.table), (), (outcome.error,)))

    users = {role: user(project_dir=str(project.root)) for role, user in ROLES.items()}
    execute(project, checkpoint_job(project, read_checkpoints(project)[name], users), listen)


def _choose(outline: Outline, names: Sequence[str], only: bool) -> dict[dg.AssetKey, AssetSummary]:
    """An empty summary for each asset that the run is to hold."""
    files = {file_key(label): AssetSummary("file", label) for label in outline.broken}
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
        | {table_key(table): AssetSummary("table", str(outline.tables[table].name)) for table in sorted(tables)}
        | {report_key(report): AssetSummary("report", report) for report in reports}
    )


def _find(outline: Outline, name: str) -> TableName | str:
    """Finds a report by its name, a table by its name or the end of it, or either by its asset key."""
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


def _summarize(outcome: RunOutcome, summaries: dict[dg.AssetKey, AssetSummary]) -> None:
    """Adds an outcome to the summary of the asset that it is about."""
    match outcome:
        case TableWritten() | TableObserved():
            summary = summaries[table_key(outcome.table)]
            summary.ran, summary.rows = True, outcome.state.rows if outcome.state else None
        case TableChecked():
            summary = summaries[table_key(outcome.step.table)]
            summary.ran, summary.checks = True, outcome.checks
            summary.rules_passed = all(verdict.passed for verdict in outcome.verdicts)
            summary.errors += outcome.errors
        case ReportIssued():
            summary, report = summaries[report_key(outcome.name)], outcome.report
            summary.ran, summary.rows = True, report.rows
            summary.report_id, summary.location = report.report_id, report.location
        case TableFailed():
            summaries[table_key(outcome.table)].errors.append(outcome.error)
        case ReportFailed():
            summaries[report_key(outcome.name)].errors.append(outcome.error)
        case FileBroken():
            summaries[file_key(outcome.label)].errors.append(outcome.error)


def _explain_skips(outline: Outline, summaries: dict[dg.AssetKey, AssetSummary]) -> None:
    def blame(parents: Iterable[TableName]) -> str:
        words = {
            AssetState.FAILED: "failed its checks",
            AssetState.ERROR: "has an error",
            AssetState.SKIPPED: "was not built",
        }
        upstream = [summaries[table_key(parent)] for parent in sorted(parents) if table_key(parent) in summaries]
        reasons = [f"{label} cannot be read" for label in outline.blockers]
        reasons = reasons or [f"{each.name} {words[each.state]}" for each in upstream if each.state in words]
        return ", and ".join(reasons)

    behind = {table_key(name): table.parents for name, table in outline.tables.items()}
    behind |= {report_key(name): report.tables for name, report in outline.reports.items()}
    for key, summary in summaries.items():
        if summary.state is AssetState.SKIPPED:
            summary.blocked_by = blame(behind[key])
