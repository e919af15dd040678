"""A checkpoint's steps, and the running of one. Dagster's jobs and the command both go through here."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from karhutla_dq.client.client import Client, Published, while_unchanged
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.slices import validate_slices
from karhutla_dq.errors import ConfigError, KarhutlaError, SuiteError
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq.project.partitions import Slice, is_name, slices_of, split_batches
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.rules.quarantine import SPLIT_SUITE, SplitCheck, parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import Suite

# A Koality check chooses its own days, and would find nothing in a slice of any other.


@dataclass(frozen=True)
class Step:
    """One validation. With no `suite` it runs all the table's, and with no `batches` on the whole table."""

    table: TableName
    suite: str | None = None
    batches: tuple[str, ...] = ()
    sets_aside: bool = False
    """The table has a quarantine, so its row-level rules fail no run: later steps check its valid part."""
    split_from: TableName | None = None
    """The source to split first, if its split is stale."""


@dataclass(frozen=True)
class Verdict:
    """One suite on one table or slice, as the warehouse recorded it. It holds no row's value."""

    suite: str
    batch: str | None
    rows: int
    evaluated: int
    results: Sequence[Mapping[str, Any]]
    """Sanitized. For a slice, only those that failed. One whose rows go into quarantine has `set_aside`."""
    validation_id: str
    snapshot_id: str

    @property
    def failed(self) -> list[Mapping[str, Any]]:
        return [entry for entry in self.results if not entry["success"]]

    @property
    def passed(self) -> bool:
        return all(entry["severity"] != "critical" or entry.get("set_aside") for entry in self.failed)


@dataclass
class StepResult:
    step: Step
    verdicts: list[Verdict] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What could not run. These may quote a row, so they are for the person at the terminal, and for no log."""
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.problems and all(verdict.passed for verdict in self.verdicts)


def steps_of(project: Project, checkpoint: Checkpoint, batches: Sequence[str] = ()) -> tuple[list[Step], list[str]]:
    """The steps in order, and notes. `batches` replace the file's, and tables that have none of them are left out."""
    if not batches:
        steps = [
            Step(v.table, v.suite, tuple(split_batches(v.batch) if v.batch else ())) for v in checkpoint.validations
        ]
        return _with_splits(project, list(dict.fromkeys(steps))), []
    declared = project.declared
    configs = {each.table: declared.config_of(each.table) for each in checkpoint.validations}
    _require_batches(batches, configs)
    own = {table: tuple(batch for batch in batches if _has(config, batch)) for table, config in configs.items()}
    asked = (Step(each.table, each.suite, own[each.table]) for each in checkpoint.validations if own[each.table])
    steps = list(dict.fromkeys(asked))
    notes = [f"{table} has no such batch, and is left out." for table in own if not own[table]]
    dated = [step for step in steps if _only_dated(project, step)]
    notes += [_left_out(step.table, step.suite or "every suite") for step in dated]
    if not (steps := [step for step in steps if step not in dated]):
        raise ConfigError("\n".join(["Nothing in this checkpoint can run on a batch.", *notes]))
    _require_slices(project, steps)
    return steps, notes


def _with_splits(project: Project, steps: list[Step]) -> list[Step]:
    """A quarantined source stands for itself, its split and its valid table, which is what reports read."""
    try:
        sources = set(project.declared.split_from.values())
    except ConfigError:  # Every gate is closed, and says why.
        return steps
    whole = [step for step in steps if step.table in sources and not step.batches]
    implied = {replace(step, table=parts_of(step.table).valid) for step in whole}
    expanded = []
    for step in steps:
        if step in whole:
            valid = Step(parts_of(step.table).valid, step.suite, split_from=step.table)
            expanded += [replace(step, sets_aside=True), valid, *[replace(valid, suite=SPLIT_SUITE)] * bool(step.suite)]
        elif step not in implied:
            expanded.append(step)
    return list(reversed(dict.fromkeys(reversed(expanded))))


def split_as_loader(client: Client, source: TableName) -> None:
    client.connection("loader").action("dq_split", {"table": str(source), "if_due": True})


def run_step(
    client: Client, connection: Connection, step: Step, split: Callable[[TableName], object] | None = None
) -> StepResult:
    """Raises if nothing of it could run. `split` acts as the loader, and is called only if a split is stale."""
    if (source := step.split_from) and _is_stale(connection, source):
        if not split:
            again = f"karhutla-dq run --only {shlex.quote(str(step.table))}"
            raise ConfigError(f"The split of {source} is stale, and this runner has no loader. Run `{again}` first")
        split(source)
    if step.batches:
        suites, problems = _suites(client, step)
        slices = _slices(client.project, step)
        found = while_unchanged(lambda: validate_slices(client.project, connection, step.table, suites, slices))
        notes = [] if step.suite else [_left_out(step.table, name) for name in _dated(client.project, step.table)]
        return StepResult(step, [_verdict(each, one.label) for one, each in found], problems, notes)
    chosen = _suites(client, step)[0][0] if step.suite else None
    verification = client.validate(step.table, chosen, connection=connection)
    notes = [note for each in verification.published for note in each.receipt["notes"]]
    verdicts = [_verdict(each, sets_aside=step.sets_aside) for each in verification.published]
    if any(entry.get("set_aside") for verdict in verdicts for entry in verdict.failed):
        notes.append(f"The rows of {step.table} that fail are set aside in {parts_of(step.table).quarantine}.")
    return StepResult(step, verdicts, list(verification.problems), notes)


def _is_stale(connection: Connection, source: TableName) -> bool:
    return any(TableName.parse(due["table"]) == source for due in connection.action("dq_splits_due", {})["tables"])


def run_steps(client: Client, steps: Sequence[Step]) -> Iterator[StepResult]:
    """As the verifier, without Dagster. A step that cannot run leaves the others their results."""
    for step in steps:
        try:
            yield run_step(client, client.connection("verifier"), step, partial(split_as_loader, client))
        except KarhutlaError as error:
            yield StepResult(step, problems=[str(error)])


def checkpoint_problems(project: Project, checkpoint: Checkpoint) -> Iterator[str]:
    """What the project's other files already show that a run would trip over."""
    client = Client(project)
    for step in steps_of(project, checkpoint)[0]:
        if step.split_from:  # Its source's step has the same problems.
            continue
        try:
            _suites(client, step)
            if step.batches:
                _slices(project, step)
        except KarhutlaError as error:
            yield str(error)
    for name in checkpoint.reports:
        try:
            parameters = project.report(name).parameters
        except ConfigError as error:
            yield str(error)
            continue
        for key in (key for key, each in parameters.items() if each.default is None):
            yield f"A checkpoint gives no parameters: give {key} of the report {name} a default in config/reports.yaml"


def _dated(project: Project, table: TableName) -> list[str]:
    files = project.suites.of(table)
    return [file.suite.name for file in files if file.suite and not file.suite.sliceable]


def _only_dated(project: Project, step: Step) -> bool:
    dated = _dated(project, step.table)
    return step.suite in dated if step.suite else 0 < len(dated) == len(project.suites.of(step.table))


def _left_out(table: TableName, suite: str) -> str:
    return f"{table}: {suite} is left out of the batches, since a Koality check chooses its own days."


def _has(config: TableConfig, batch: str) -> bool:
    return batch in config.batches if is_name(batch) else config.partition is not None


def _require_batches(batches: Sequence[str], configs: Mapping[TableName, TableConfig]) -> None:
    tables = " or ".join(map(str, list(configs)[:5]))
    for batch in batches:
        if not any(_has(config, batch) for config in configs.values()):
            names = [name for config in configs.values() for name in config.batches]
            lack = f"batch {batch!r}" if is_name(batch) else "`partition`"
            raise ConfigError(f"config/tables.yaml gives no {lack} for {tables}.{did_you_mean(batch, names)}")


def _require_slices(project: Project, steps: Sequence[Step]) -> None:
    """Batches that no table has are a mistake in typing, which is no run and alerts nobody."""
    for step in steps[1:]:
        with suppress(ConfigError):
            _slices(project, step)
            return
    _slices(project, steps[0])


def _slices(project: Project, step: Step) -> list[Slice]:
    config = project.declared.config_of(step.table)
    _require_batches(step.batches, {step.table: config})
    return slices_of(step.batches, config.partition, config.batches, datetime.now(project.settings.timezone).date())


def _suites(client: Client, step: Step) -> tuple[list[Suite], list[str]]:
    suites, problems = client.suites(step.table)
    if step.suite:
        names = [suite.name for suite in suites]
        if step.suite not in names:
            hint = did_you_mean(step.suite, names) or f" It has: {', '.join(names)}."
            raise SuiteError("\n".join([f"{step.table} has no suite named {step.suite!r}.{hint}", *problems]))
        suites, problems = [suites[names.index(step.suite)]], ()
    if step.batches:
        # The rules on a split read all of it, and would give each slice the whole table's verdict.
        suites = [suite for suite in suites if not any(isinstance(rule.check, SplitCheck) for rule in suite.rules)]
        if not suites and client.project.declared.checked_as(step.table):
            raise SuiteError(
                "\n".join([f"{step.table} has no suite to run on a batch: `quarantine` judges it whole", *problems])
            )
        dated = _dated(client.project, step.table)
        if not (suites := [suite for suite in suites if suite.name not in dated]):
            cause = f"{step.table} has no suite to run on a batch: a Koality check chooses its own days"
            raise SuiteError("\n".join([cause, *problems]))
    return suites, list(problems)


def _verdict(published: Published, batch: str | None = None, *, sets_aside: bool = False) -> Verdict:
    validation, receipt = published.validation, published.receipt
    results = receipt["results"]
    if batch is None:  # The warehouse names a rule as we do only if it has the same suite file.
        results = [entry | {"name": ours.rule.name} for entry, ours in zip(results, validation.results, strict=True)]
        for entry, ours in zip(results, validation.results, strict=True):
            if sets_aside and ours.rule.critical and isinstance(ours.rule.check, RowCheck) and not entry["error"]:
                entry["set_aside"] = True
    ids = receipt["validation_id"], receipt["snapshot_id"]
    return Verdict(validation.suite.name, batch, validation.rows, len(validation.results), results, *ids)
