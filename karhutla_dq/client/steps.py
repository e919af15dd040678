"""Works out from the project's files which validations a checkpoint stands for. Nothing here calls the warehouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from karhutla_dq.client.client import Client
from karhutla_dq.errors import ConfigError, KarhutlaError, SuiteError
from karhutla_dq.formats.controls.config import SUITE as CONTROLS
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq.project.partitions import Slice, is_name, slices_of, split_batches
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.rules.quarantine import SPLIT_SUITE, SplitCheck, parts_of
from karhutla_dq.rules.suite import Suite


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
    own = {table: tuple(batch for batch in batches if _has_batch(config, batch)) for table, config in configs.items()}
    asked = (Step(each.table, each.suite, own[each.table]) for each in checkpoint.validations if own[each.table])
    steps = list(dict.fromkeys(asked))
    notes = [f"{table} has no such batch, and is left out." for table in own if not own[table]]
    dated = [step for step in steps if _only_dated(project, step)]
    notes += [_left_out(step.table, step.suite or "every suite") for step in dated]
    if not (steps := [step for step in steps if step not in dated]):
        raise ConfigError("\n".join(["Nothing in this checkpoint can run on a batch.", *notes]))
    _require_slices(project, steps)
    return steps, notes


def whole_steps(project: Project, table: TableName) -> list[Step]:
    """The steps that check all of a table, and its split if it has one. It has none if it has no suite."""
    return _with_splits(project, [Step(table)]) if project.suites.of(table) else []


def _with_splits(project: Project, steps: list[Step]) -> list[Step]:
    """After each step on a whole quarantined source, adds the steps that check its split and its valid table."""
    try:
        sources = set(project.declared.split_from.values())
    except ConfigError:  # Every gate is closed, and says why.
        return steps
    whole = [step for step in steps if step.table in sources and not step.batches]
    implied = {replace(step, table=parts_of(step.table).valid) for step in whole if step.suite != CONTROLS}
    expanded = []
    for step in steps:
        if step in whole:
            valid = Step(parts_of(step.table).valid, step.suite, split_from=step.table)
            own = [] if step.suite == CONTROLS else [valid]  # Controls judge the source alone.
            expanded += [replace(step, sets_aside=True), *own, *[replace(valid, suite=SPLIT_SUITE)] * bool(step.suite)]
        elif step not in implied:
            expanded.append(step)
    return list(reversed(dict.fromkeys(reversed(expanded))))


def checkpoint_problems(project: Project, checkpoint: Checkpoint) -> Iterator[str]:
    """The mistakes that would stop a run, as far as the project's files show them."""
    for step in steps_of(project, checkpoint)[0]:
        if step.split_from:  # Its source's step has the same problems.
            continue
        try:
            step_suites(project, step)
            if step.batches:
                step_slices(project, step)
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


def step_notes(project: Project, step: Step) -> list[str]:
    """Says which of the table's suites a step on batches leaves out."""
    if not step.batches:
        return []
    suites = (file.suite for file in project.suites.of(step.table) if file.suite)
    rules = (rule for suite in suites if step.suite in (None, suite.name) for rule in suite.rules)
    notes = [_whole_only(step.table, rule.name) for rule in rules if not rule.check.judges_batches]
    return notes if step.suite else [*(_left_out(step.table, name) for name in _dated(project, step.table)), *notes]


def _whole_only(table: TableName, rule: str) -> str:
    return f"{table}: {rule} is left out of the batches, since it judges the whole table."


def _dated(project: Project, table: TableName) -> list[str]:
    """The names of the table's suites that choose their own days, and so cannot run on a batch."""
    files = project.suites.of(table)
    return [file.suite.name for file in files if file.suite and not file.suite.sliceable]


def _only_dated(project: Project, step: Step) -> bool:
    dated = _dated(project, step.table)
    return step.suite in dated if step.suite else 0 < len(dated) == len(project.suites.of(step.table))


def _left_out(table: TableName, suite: str) -> str:
    return f"{table}: {suite} is left out of the batches, since a Koality check chooses its own days."


def _has_batch(config: TableConfig, batch: str) -> bool:
    return batch in config.batches if is_name(batch) else config.partition is not None


def _require_batches(batches: Sequence[str], configs: Mapping[TableName, TableConfig]) -> None:
    tables = " or ".join(map(str, list(configs)[:5]))
    for batch in batches:
        if not any(_has_batch(config, batch) for config in configs.values()):
            names = [name for config in configs.values() for name in config.batches]
            lack = f"batch {batch!r}" if is_name(batch) else "`partition`"
            raise ConfigError(f"config/tables.yaml gives no {lack} for {tables}.{did_you_mean(batch, names)}")


def _require_slices(project: Project, steps: Sequence[Step]) -> None:
    """Raises if the batches fit none of the steps, so that a mistyped range starts no run and sends no alert."""
    for step in steps[1:]:
        with suppress(ConfigError):
            step_slices(project, step)
            return
    step_slices(project, steps[0])


def step_slices(project: Project, step: Step) -> list[Slice]:
    config = project.declared.config_of(step.table)
    _require_batches(step.batches, {step.table: config})
    return slices_of(step.batches, config.partition, config.batches, datetime.now(project.settings.timezone).date())


def step_suites(project: Project, step: Step) -> tuple[list[Suite], list[str]]:
    """The suites that the step runs, and why any of its suite files cannot be read."""
    suites, problems = Client(project).suites(step.table)
    if step.suite:
        names = [suite.name for suite in suites]
        if step.suite not in names:
            hint = did_you_mean(step.suite, names) or f" It has: {', '.join(names)}."
            raise SuiteError("\n".join([f"{step.table} has no suite named {step.suite!r}.{hint}", *problems]))
        suites, problems = [suites[names.index(step.suite)]], ()
    if step.batches:
        # The rules on a split read all of it, and would give each slice the whole table's verdict.
        suites = [suite for suite in suites if not any(isinstance(rule.check, SplitCheck) for rule in suite.rules)]
        if not suites and project.declared.checked_as(step.table):
            raise SuiteError(
                "\n".join([f"{step.table} has no suite to run on a batch: `quarantine` judges it whole", *problems])
            )
        dated = _dated(project, step.table)
        if not (suites := [suite for suite in suites if suite.name not in dated]):
            cause = f"{step.table} has no suite to run on a batch: a Koality check chooses its own days"
            raise SuiteError("\n".join([cause, *problems]))
        parts = [replace(suite, rules=tuple(r for r in suite.rules if r.check.judges_batches)) for suite in suites]
        if not (suites := [suite for suite in parts if suite.rules]):
            cause = f"{step.table} has no rule to run on a batch: a reconciliation judges the whole table"
            raise SuiteError("\n".join([cause, *problems]))
    return suites, list(problems)
