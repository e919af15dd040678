"""Runs a project's loads, checks and reports in this process, records them in Dagster, and says what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from typing import Literal

from karhutla_dq.client.checkpoints import CheckpointOutcome, Note, ReportFailed, ReportIssued, StepOutcome
from karhutla_dq.client.client import Client
from karhutla_dq.client.local import warehouse_starting
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.client.steps import Step
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.orchestration.hidden_inputs import add_hidden_inputs
from karhutla_dq.orchestration.outcomes import (
    Blocked,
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
from karhutla_dq.orchestration.shown import Shown
from karhutla_dq.orchestration.walk import RunRequest, Walk
from karhutla_dq.project.checkpoints import BATCHES_TAG, read_checkpoints
from karhutla_dq.project.partitions import split_batches
from karhutla_dq.project.policy import Policy
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.waivers import Waiver

_THREADS = 3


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
    kept: bool = False
    """True for a table that was up to date, and kept its snapshot."""
    rules_passed: bool = True
    """False if a critical rule failed, and no quarantine sets its rows aside."""
    errors: list[Exception] = field(default_factory=list)
    """They may quote a row, so they are for the person who started the run, and for no log."""
    blocked_by: str = ""
    """Why it did not run."""
    rows: int | None = None
    report_id: str | None = None
    location: str | None = None
    report_state: str | None = None
    checks: Sequence[CheckedRule] = ()
    waivers: list[Waiver] = field(default_factory=list)
    """Those of its failed rules, its edit and its missing days."""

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
    force: bool = False,
    batches: Sequence[str] = (),
    parameters: Mapping[str, str] | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> list[AssetSummary]:
    """Runs the named tables and reports, or else all. Unless `only`, whatever they need is loaded and checked first.

    What is up to date keeps its snapshot and its verdicts, unless `force`. Reports are always issued anew.
    """
    outline = Outline(project)
    named = [_find(outline, name) for name in names]
    asked = ",".join(split_batches(",".join(batches))) if batches else None
    with Client(project) as client:
        add_hidden_inputs(outline, lambda: client.connection("verifier"))
        files, tables, reports = _choose(outline, named, only)
        if asked and not outline.blockers and not any(outline.tables[table].config.dated_files for table in tables):
            raise ConfigError("--batch picks the days to load, and no table of this run has {date} in its file")
        request = RunRequest(files, tables, _with_parameters(outline, reports, parameters or {}), load, force, asked)
        summaries = _Summaries(request, progress)
        with closing(Walk(client, outline, request, _threads(project)).outcomes()) as outcomes:
            _record(outline, request, outcomes, summaries.add)
    return [*summaries.files.values(), *summaries.assets.values()]


def run_checkpoint(project: Project, name: str, observe: Callable[[CheckpointOutcome], None]) -> None:
    """Runs a checkpoint's job, and tells `observe` of each validation and report."""

    def listen(outcome: RunOutcome) -> None:
        if isinstance(outcome, Note | StepOutcome | ReportIssued | ReportFailed):
            observe(outcome)
        elif isinstance(outcome, TableFailed):
            observe(StepOutcome(Step(outcome.table), (), (outcome.error,)))

    with warehouse_starting(project):
        from karhutla_dq.orchestration.build import ROLES
        from karhutla_dq.orchestration.checkpoints import checkpoint_job
        from karhutla_dq.orchestration.execution import execute

        users = {role: user(project_dir=str(project.root)) for role, user in ROLES.items()}
        execute(project, checkpoint_job(project, read_checkpoints(project)[name], users), listen)


def _record(
    outline: Outline, request: RunRequest, outcomes: Iterator[RunOutcome], listener: Callable[[RunOutcome], None]
) -> None:
    """Tells `listener` each outcome. Dagster is started only if there is something that it does not have already."""
    project, kept = outline.project, list[RunOutcome]()
    if "config/project.yaml" in outline.broken:  # Not even the tenant is known, under which to record it.
        for outcome in outcomes:
            listener(outcome)
        return
    shown = Shown(project)
    # A report is always new. Alerts are read from Dagster's runs, and one may be waiting to be sent, or to recover.
    is_needed = bool(request.reports) or (project.root / "config/alerts.yaml").exists()
    for outcome in outcomes:
        kept.append(outcome)
        if is_needed := is_needed or not shown.has(outcome):
            break  # The workers go on while Dagster is imported.
    if not is_needed:
        for outcome in kept:
            listener(outcome)
        return
    from karhutla_dq.orchestration.execution import record_walk

    record_walk(
        project, chain(kept, outcomes), listener, shown, {BATCHES_TAG: request.batches} if request.batches else {}
    )
    shown.save()


def _threads(project: Project) -> int:
    """None if a resource group may refuse a second call. Only the project's own warehouse is known to have none."""
    with suppress(ConfigError):
        policy = project.config("policy", Policy)
        if not warehouse_url(project) and not (policy and policy.resource_groups):
            return _THREADS
    return 0


def _choose(
    outline: Outline, named: Sequence[TableName | str], only: bool
) -> tuple[list[str], list[TableName], list[str]]:
    """The broken files, the tables and the reports that the run is to hold."""
    if not named:
        if not (outline.broken or outline.tables or outline.reports):
            raise ConfigError(
                f"{outline.project.root} has nothing to run: no config/tables.yaml, config/reports.yaml or suites/. "
                "Go to a project's folder, or name it with --project"
            )
        return list(outline.broken), sorted(outline.tables), list(outline.reports)
    reports = [each for each in dict.fromkeys(named) if isinstance(each, str)]
    tables = {each for each in named if isinstance(each, TableName)}
    if not only:
        tables = outline.needed_for([*tables, *(table for each in reports for table in outline.reports[each].tables)])
    return outline.blockers, sorted(tables), reports


def _with_parameters(outline: Outline, reports: Iterable[str], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Each report, with those of the given parameters that it has."""
    declared = {name: outline.reports[name].config.parameters for name in reports}
    known = {key for parameters in declared.values() for key in parameters}
    for key in sorted(given.keys() - known) if not outline.broken else ():
        raise ConfigError(f"No report of this run has the parameter {key!r}.{did_you_mean(key, known)}")
    return {name: {key: given[key] for key in parameters if key in given} for name, parameters in declared.items()}


def _find(outline: Outline, name: str) -> TableName | str:
    """Finds a report by its name, a table by its name or the end of it, or either by its asset key."""
    reports = [report for report in outline.reports if name in (report, f"reports/{report}")]
    ending = tuple(map(fold, split_name(name)))
    tables = [table for table in outline.tables if table.key[-len(ending) :] == ending]
    if "/" in name:
        from karhutla_dq.orchestration.keys import table_key

        tables += [
            table
            for table in outline.tables
            if name in (key.to_user_string() for key in (table_key(table), outline.keys.of(table)))
        ]
    found: list[TableName | str] = [*reports, *tables]
    if len(found) == 1:
        return found[0]
    if found:
        choices = [*(f"reports/{report}" for report in reports), *map(str, tables)]
        raise ConfigError(f"{name!r} could be {' or '.join(choices)}. Name one of them")
    known = [*outline.reports, *(text for table in outline.tables for text in (table.table, str(table)))]
    unread = "".join(f"\n{problem}" for problem in outline.broken.values())
    raise ConfigError(f"The project has no table or report {name!r}.{did_you_mean(name, known)}{unread}")


class _Summaries:
    def __init__(self, request: RunRequest, progress: Callable[[str], None]) -> None:
        self._progress = progress
        self.files = {label: AssetSummary("file", label) for label in request.files}
        self.assets: dict[TableName | str, AssetSummary] = {
            **{table: AssetSummary("table", str(table)) for table in request.tables},
            **{report: AssetSummary("report", report) for report in request.reports},
        }

    def add(self, outcome: RunOutcome) -> None:
        """Adds an outcome to the summary of the asset that it is about."""
        match outcome:
            case Started():
                self._progress(outcome.name)
            case Blocked():
                self.assets[outcome.subject].blocked_by = outcome.reason
            case TableWritten() | TableObserved():
                summary = self.assets[outcome.table]
                summary.ran, summary.rows = True, outcome.state.rows if outcome.state else None
                summary.kept = isinstance(outcome, TableWritten) and outcome.kept
                summary.waivers += outcome.waivers if isinstance(outcome, TableWritten) else ()
            case TableChecked():
                summary = self.assets[outcome.step.table]
                summary.ran, summary.checks = True, outcome.checks
                summary.rules_passed = all(verdict.passed for verdict in outcome.verdicts)
                summary.errors += outcome.errors
                summary.waivers += (each for verdict in outcome.verdicts for each in verdict.waivers.values())
            case ReportIssued():
                summary, report = self.assets[outcome.name], outcome.report
                summary.ran, summary.rows = True, report.rows
                summary.report_id, summary.location = report.report_id, report.location
                summary.report_state = report.state
            case TableFailed():
                self.assets[outcome.table].errors.append(outcome.error)
            case ReportFailed():
                self.assets[outcome.name].errors.append(outcome.error)
            case FileBroken():
                self.files[outcome.label].errors.append(outcome.error)
