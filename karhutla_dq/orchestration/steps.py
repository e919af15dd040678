"""Loads, splits, validates and issues, with no Dagster step needed. Each yields outcomes, and puts errors in them."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from karhutla_dq.client.checkpoints import (
    Note,
    ReportFailed,
    ReportIssued,
    SplitRenewed,
    StepOutcome,
    TableRebuilt,
    issue_report,
    kept_outcome,
    run_steps,
)
from karhutla_dq.client.client import Client
from karhutla_dq.client.daily import load_periods, periods_of
from karhutla_dq.client.dbt_seeds import require_loaded_seed
from karhutla_dq.client.loading import load_table, split_table, table_state
from karhutla_dq.client.planning import LoadPlan, describe_loads, is_edited, plan_batches, plan_load, split_is_edited
from karhutla_dq.client.steps import Step
from karhutla_dq.errors import Code, ConfigError, DataError, KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.outcomes import (
    Blocked,
    CheckedRule,
    RunOutcome,
    Started,
    TableChecked,
    TableFailed,
    TableObserved,
    TableWritten,
)
from karhutla_dq.orchestration.staging import open_staging
from karhutla_dq.project.check_names import NamedRules, named_rules
from karhutla_dq.project.partitions import Period, split_batches
from karhutla_dq.protocol.origins import TableLoads
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.quarantine import parts_of


def load_command(table: TableName, batches: str | None = None) -> str:
    """The arguments of the command that loads this table alone."""
    return shlex.join(["run", "--only", str(table), *(["--batch", batches] if batches else [])])


def load(
    client: Client,
    table: TableName,
    batches: str | None = None,
    *,
    force: bool = False,
    hindrance: str = "",
    known: TableLoads | None = None,
) -> Iterator[RunOutcome]:
    """Loads as much of a table as is needed, unless there is a `hindrance` to that.

    If it has a file for each day, `batches` are the days to load instead, changed or not. `known` is how the table
    stands, if the caller has asked already.
    """
    project, plan, tried = client.project, LoadPlan(needed=False), dict[Period, Exception | None]()
    try:
        loader, config = client.connection("loader"), project.tables.get(table)
        if batches and config and config.dated_files:
            plan = plan_batches(project, loader, table, periods_of(project, table, split_batches(batches)))
        else:
            plan = plan_load(project, loader, table, force=force, loads=known)
        if plan.needed and hindrance:
            yield Blocked(table, hindrance)
            return
        if plan.needed:
            yield Started(str(table))
        arrived = [period for period in plan.waived if not hindrance and _try_waived_day(client, table, period)]
        state = _carry_out(client, table, plan, tried.__setitem__) or (known and known.state)
        state = state or table_state(loader, table)
        is_replaced = plan.needed and not plan.periods  # which leaves no edit and no day to waive
        waivers = () if is_replaced else _waivers(client, table) if plan.waivers is None else plan.waivers
    except Exception as error:
        days = {period.label: tried.get(period, error) for period in plan.periods}
        is_partial = any(tried.values()) and len(tried) == len(plan.periods)
        yield TableFailed(
            table, error, load_command(table, batches), days, _state(client, table) if is_partial else None
        )
    else:
        days = {period.label: None for period in (*arrived, *plan.periods)}
        yield TableWritten(table, state, days, kept=not (plan.needed or arrived), waivers=waivers)


def _try_waived_day(client: Client, table: TableName, period: Period) -> bool:
    """Loads the file of a waived day. Returns False if it cannot be loaded, and the waiver then stands."""
    with suppress(ConfigError, DataError):
        load_periods(client.project, client.connection("loader"), table, [period])
        return True
    return False


def _waivers(client: Client, table: TableName) -> tuple[Waiver, ...]:
    return describe_loads(client.connection("loader"), table).waivers


def _carry_out(
    client: Client, table: TableName, plan: LoadPlan, tried: Callable[[Period, Exception | None], None]
) -> TableState | None:
    """Gives the table's new state, if it was written."""
    project, loader, state = client.project, client.connection("loader"), None
    if plan.periods:
        state = load_periods(project, loader, table, plan.periods, tried)
    elif plan.needed:
        state = load_table(project, loader, table, open_staging)
    if plan.beyond_repair:
        raise plan.beyond_repair
    if plan.ends_edit and is_edited(describe_loads(loader, table)):
        raise ConfigError(
            f"{table} was edited, and holds rows outside the days that have files. They were kept. "
            "Give their days a file, or delete them, and run again"
        )
    return state


def _state(client: Client, table: TableName) -> TableState | None:
    with suppress(KarhutlaError):
        return table_state(client.connection("loader"), table)
    return None


def observe(client: Client, table: TableName) -> Iterator[TableObserved | TableFailed]:
    """Looks up an external table. It may be a view, for which the gate goes by the tables behind it."""
    try:
        state = table_state(client.connection("verifier"), table)
        require_loaded_seed(client.project, table)  # Its verdicts are kept when only its file has changed.
        yield TableObserved(table, state)
    except Exception as error:
        is_view = isinstance(error, KarhutlaError) and error.code is Code.IS_A_VIEW
        yield TableObserved(table, None) if is_view else TableFailed(table, error)


def split(
    client: Client, source: TableName, parts: Sequence[TableName] | None = None, *, force: bool = False
) -> Iterator[RunOutcome]:
    """Splits a quarantined table if its split is stale, and tells of what that wrote.

    With `parts`, it tells of these in any case, and also splits again if any of the three was edited.
    """
    valid = parts_of(source).valid
    try:
        loader = client.connection("loader")
        done = split_table(loader, source, if_due=not (force or (parts and split_is_edited(loader, source))))
    except Exception as error:
        yield from (TableFailed(part, error, load_command(valid)) for part in parts or [valid])
        return
    for rule, why in done.skipped.items():
        yield Note(f"No row of {source} is tagged with the warning {rule}. {why}")
    if parts or done.new:
        yield from _written(client, parts or parts_of(source), kept=not done.new)


def _written(client: Client, tables: Iterable[TableName], *, kept: bool = False) -> Iterator[RunOutcome]:
    for table in tables:
        try:
            state = table_state(client.connection("loader"), table)
            yield TableWritten(table, state, kept=kept, waivers=_waivers(client, table) if kept else ())
        except Exception as error:
            yield TableFailed(table, error)


def validate(
    client: Client, steps: Sequence[Step], *, may_split: bool = False, reports: Sequence[str] = ()
) -> Iterator[RunOutcome]:
    """Runs a checkpoint's steps, and gives each result on a whole table the name of its asset check."""
    for outcome in run_steps(client, steps, may_split=may_split, reports=reports):
        if isinstance(outcome, SplitRenewed):
            yield from _written(client, parts_of(outcome.source))
        elif isinstance(outcome, TableRebuilt):
            yield from _written(client, [outcome.table])
        elif isinstance(outcome, StepOutcome) and outcome.verdicts and not outcome.step.batches:
            checks = _checked_rules(outcome, named_rules(client.project.suites.of(outcome.step.table)))
            yield TableChecked(outcome.step, outcome.verdicts, outcome.errors, checks)
        else:
            yield outcome


def check(client: Client, table: TableName, named: NamedRules, *, quarantined: bool) -> Iterator[Note | TableChecked]:
    """Validates a table for the checks that Dagster has loaded. A suite edited since then never passes unseen."""
    step = Step(table, sets_aside=quarantined)
    for outcome in run_steps(client, [step], may_split=False) if named.rules else [StepOutcome(step, (), ())]:
        if isinstance(outcome, Note):
            yield outcome
        elif isinstance(outcome, StepOutcome):
            checks, told = _checked_rules(outcome, named), set(map(str, outcome.errors))
            problems = [str(file.problem) for file in named.unread.values() if file.problem not in told]
            problems += _out_of_date(outcome, named) if outcome.verdicts else []
            yield TableChecked(step, outcome.verdicts, (*outcome.errors, *map(ConfigError, problems)), checks)


def kept_checks(client: Client, state: TableState, named: NamedRules, *, quarantined: bool) -> TableChecked | None:
    """The table's latest verdicts, if they passed and still stand. Otherwise it is to be validated."""
    with suppress(KarhutlaError):  # The validation will say why.
        if not named.unread and (kept := kept_outcome(client, Step(state.table, sets_aside=quarantined), state)):
            return TableChecked(kept.step, kept.verdicts, (), _checked_rules(kept, named), kept=True)
    return None


def _checked_rules(outcome: StepOutcome, named: NamedRules) -> tuple[CheckedRule, ...]:
    found = {(verdict.suite, each.name): (each, verdict) for verdict in outcome.verdicts for each in verdict.results}
    return tuple(
        CheckedRule(name, rule.description, *found[suite, rule.name])
        for name, (suite, rule) in named.rules.items()
        if (suite, rule.name) in found
    )


def _out_of_date(outcome: StepOutcome, named: NamedRules) -> Iterator[str]:
    """The critical rules on which the loaded checks and the suites, as they are now, disagree."""
    loaded = {(suite, rule.name) for suite, rule in named.rules.values() if rule.critical}
    results = {(verdict.suite, each.name): each for verdict in outcome.verdicts for each in verdict.results}
    waived = {(verdict.suite, name) for verdict in outcome.verdicts for name in verdict.waivers}
    for _, name in sorted(loaded - results.keys()):
        yield f"The rule {name} was not evaluated: its suite changed. Reload the definitions."
    for rule, result in results.items():
        if result.blocks and rule not in loaded and rule not in waived:
            yield f"The rule {result.name} failed, and has no blocking check yet. Reload the definitions."


def issue(client: Client, name: str, parameters: Mapping[str, Any]) -> Iterator[ReportIssued | ReportFailed]:
    """Issues a report anew, even on the same snapshots, unless its approvers have these figures already."""
    try:
        yield issue_report(client, name, parameters)
    except Exception as error:
        yield ReportFailed(name, error)
