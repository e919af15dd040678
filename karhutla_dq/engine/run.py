"""Runs a suite on a dataset: every rule takes its steps in rounds, and each round's metrics are measured together."""

import time
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.engine.filter_values import measure_by_filter_value
from karhutla_dq.engine.plan import Planner, Progress, rule_error
from karhutla_dq.engine.scans import Values
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.custom import CustomCheck
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Count, Metric, Steps
from karhutla_dq.rules.result_formats import SUMMARY, ResultFormat
from karhutla_dq.rules.results import RuleResult, Validation
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Sql

Measure = Callable[[Iterable[Metric]], Values]
Key = TypeVar("Key")


def table_of(dataset: Dataset) -> Table:
    try:
        types = dataset.source.columns(dataset.relation) if dataset.types is None else dataset.types
    except QueryError as error:
        raise DataError(f"{dataset.label} cannot be read: {error.cause}") from None
    table = Table(Sql(dataset.relation), types, inferred=not dataset.typed, loaded=dataset.loaded, zones=dataset.zones)
    return table.within(dataset.surroundings)


def run_suite(
    dataset: Dataset,
    suite: Suite,
    *,
    engine: str = "sql",
    result_format: ResultFormat | None = None,
    progress: Progress | None = None,
    measure: Measure | None = None,
    refused: Mapping[Rule, RuleError] | None = None,
) -> Validation:
    """Runs every rule. `result_format` overrides their own, and those in `refused` get that error and do not run."""
    if engine not in ("sql", "gx"):
        raise ConfigError(f"{engine!r} is not an engine: use sql or gx")
    started, table = time.perf_counter(), table_of(dataset)
    measure = measure or Planner.of(dataset, progress).measure
    outcomes: dict[Rule, Judgement | RuleError] = dict(refused or {})
    formats = {rule: result_format or rule.result_format or SUMMARY for rule in suite.rules if rule not in outcomes}
    on_gx = {
        rule: detail
        for rule, detail in formats.items()
        if (engine == "gx" and rule.check.known_to_gx and not rule.check.from_meta)
        or isinstance(rule.check, CustomCheck)
    }
    try:
        steps = {rule: steps_of(rule, table, detail) for rule, detail in formats.items() if rule not in on_gx}
        together = partial(measure_by_filter_value, measure, table.relation) if dataset.source.is_duckdb else measure
        outcomes |= drive(steps, together)
        # Most rules have asked for it already.
        if isinstance(rows := measure([Count()])[Count()], RuleError):
            raise QueryError(rows.message)
        if on_gx:
            from karhutla_dq.engine.gx.reference import run_on_gx

            outcomes |= run_on_gx(dataset, suite, on_gx)
    except QueryError as error:
        raise DataError(f"{dataset.label} cannot be read: {error.cause}") from None
    results = tuple(result_of(rule, outcomes[rule], formats.get(rule, SUMMARY)) for rule in suite.rules)
    return Validation(suite, results, rows, dataset.label, time.perf_counter() - started)


def drive(steps: Mapping[Key, Steps[Any]], measure: Measure) -> dict[Key, Any]:
    """Runs the generators in rounds. Gives what each returns, or the RuleError that stopped it."""
    ended: dict[Key, Any] = {}
    answers: dict[Key, Any] = dict.fromkeys(steps)
    while answers:
        asked = {}
        for key, answer in answers.items():
            try:
                if error := next((value for value in answer or () if isinstance(value, RuleError)), None):
                    raise error
                asked[key] = steps[key].send(answer)
            except StopIteration as stop:
                ended[key] = stop.value
            except RuleError as error:
                ended[key] = error
            except MemoryError as error:
                ended[key] = rule_error(error)
            except (ArithmeticError, TypeError, ValueError) as error:  # such as a mean of infinities
                ended[key] = RuleError(ErrorCode.ENGINE_FAILED, f"{type(error).__name__}: {error}")
        values = measure(metric for metrics in asked.values() for metric in metrics) if asked else {}
        answers = {key: [values[metric] for metric in metrics] for key, metrics in asked.items()}
    return ended


def steps_of(rule: Rule, table: Table, detail: ResultFormat) -> Steps[Judgement]:
    judged = rule.check.judge(rule.check.select(table), detail)
    return (yield from judged) if isinstance(judged, Generator) else judged


def result_of(rule: Rule, outcome: Judgement | RuleError, detail: ResultFormat) -> RuleResult:
    if isinstance(outcome, RuleError):
        return RuleResult(rule, False, error=outcome)
    return RuleResult(rule, bool(outcome.success), {} if detail.result_format == "BOOLEAN_ONLY" else outcome.result)
