"""Runs a suite again on a kept table, and compares each rule's result with the one that its runner published."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from typing import Any

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset, QueryError, Source, rows_of, uncollated
from karhutla_dq.engine.combining import gathered
from karhutla_dq.engine.plan import rule_error
from karhutla_dq.engine.run import run_suite, table_of
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.reperformance import ReperformedStep
from karhutla_dq.protocol.results import SanitizedResult, is_number
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.results import RuleResult
from karhutla_dq.rules.rule import CLOCK_WINDOW, Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.rules.surroundings import Combined, Figures, Past, TextRows
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Sql
from karhutla_dq.sql.volatility import is_random
from karhutla_dq.warehouse.reperformance.comparison import EPSILON, FLOATS, Comparison
from karhutla_dq.warehouse.reperformance.kept_database import KeptDatabase
from karhutla_dq.warehouse.reperformance.record import KeptRule, KeptSuite

_NO_FAULT_OF_THE_DATA = (ErrorCode.ENGINE_FAILED, ErrorCode.MEMORY_CAP, ErrorCode.TIMED_OUT)
_OBSERVED_TOLERANCE = 1e-6
"""Other runners, such as GX on pandas, compute a statistic in other ways."""


def rule_of(kept: KeptRule, *, earliest: bool = False) -> Rule:
    return replace(
        read_rule(kept.earliest_config if earliest and kept.earliest_config else kept.config), name=kept.name
    )


def reperform_suite(database: KeptDatabase, kept: KeptSuite, validation: Json) -> Iterator[ReperformedStep]:
    """`validation` is the evidence's. Gives a step for each rule that does not agree, and one for those that do."""
    for each in kept.rules:
        if lacking := database.lacking("rule", f"{kept.table} {kept.name} {each.name}", each.reads):
            yield from lacking
            others = [rule for rule in kept.rules if rule is not each]
            kept = kept.model_copy(update={"rules": others, "left_out": [*kept.left_out, each.name]})
    published: dict[str, list[SanitizedResult]] = {}
    for entry in validation["results"]:
        published.setdefault(entry["name"], []).append(SanitizedResult(**entry))
    rules = [rule_of(each) for each in kept.rules]
    results = [[each] for each in _run(database, kept, rules, kept.at)]
    slacks = [_rounding_slack(database, kept.table, rule) for rule in rules]

    def judged(place: int) -> Comparison:
        rule = rules[place]
        return _judge(rule, kept.table, published.get(rule.name, []), results[place], slacks[place])

    # A runner reads the clock before it publishes, and the gate takes any time in the hour before.
    if doubtful := [place for place in range(len(rules)) if judged(place).outcome != "agrees"]:
        earlier = [rule_of(kept.rules[place], earliest=True) for place in doubtful]
        for place, result in zip(doubtful, _run(database, kept, earlier, kept.at - CLOCK_WINDOW), strict=True):
            results[place].append(result)
    found = {rule.name: judged(place) for place, rule in enumerate(rules)}
    for name in sorted(published.keys() - found.keys() - {*kept.left_out}):
        found[name] = Comparison("not_performed", "it was published, and is not in the suite that the report holds")
    label, by = f"{kept.table} {kept.name}", f"validated by {validation['run_by']}"
    if agreeing := sum(each.outcome == "agrees" for each in found.values()):
        detail = f"{agreeing:,} of {len(found) + len(kept.left_out):,} rules, {by}"
        yield ReperformedStep(kind="suite", name=label, outcome="agrees", detail=detail)
    for name, (outcome, detail) in found.items():
        if outcome != "agrees":
            yield ReperformedStep(kind="rule", name=f"{label} {name}", outcome=outcome, detail=f"{detail} ({by})")


def _judge(
    rule: Rule, table: TableName, published: Sequence[SanitizedResult], ours: Sequence[SanitizedResult], slack: float
) -> Comparison:
    if error := next((each.error for each in ours if each.error in _NO_FAULT_OF_THE_DATA), None):
        return Comparison("not_performed", f"it ended with the error {error.value}")
    if not published:  # A critical rule was renamed after its validation, on which the gate then opened.
        return Comparison("agrees") if any(each.success for each in ours) else Comparison("differs", "it fails")
    for theirs in published:
        if theirs.error and not ours[0].error:
            return Comparison("not_performed", f"its runner had no verdict, but the error {theirs.error.value}")
        if (detail := _difference(rule, theirs, ours, slack)) and any(map(is_random, rule.queries(table))):
            return Comparison("not_performed", "its result is not the same, but its SQL is random")
        if detail:
            return Comparison("differs", detail)
    return Comparison("agrees")


def _difference(rule: Rule, theirs: SanitizedResult, ours: Sequence[SanitizedResult], slack: float) -> str | None:
    """In words that hold no value. `ours` has a result for each end of the time in which the runner read the clock."""
    counts, observed = (_numbers(ours, key) for key in ("unexpected_count", "observed_value"))
    bounds = [rule.demand[name] for name in ("min_value", "max_value") if is_number(rule.demand.get(name))]
    is_on_a_bound = slack > 0 and any(abs(each - bound) <= slack for each in observed for bound in bounds)
    if all(each.success != theirs.success for each in ours) and not is_on_a_bound:
        verdict = f"ends with the error {ours[0].error.value}" if ours[0].error else "fails"
        return f"it was published as passed, and it {verdict}" if theirs.success else "it was published as failed"
    for stated in _numbers([theirs], "unexpected_count") if counts else ():
        if not min(counts) <= stated <= max(counts):
            return "another number of rows fail it than was published"
    if (breaks := _numbers(ours, "breaks_id")) and not set(_numbers([theirs], "breaks_id")) <= set(breaks):
        return "its breaks are not those that were published"
    for stated in _numbers([theirs], "observed_value") if observed else ():
        margin = 0 if type(observed[0]) is int else slack + _OBSERVED_TOLERANCE * max(abs(observed[0]), 1e-3)
        if not min(observed) - margin <= stated <= max(observed) + margin:
            return "it observes another value than was published"
    return None


def _numbers(results: Sequence[SanitizedResult], key: str) -> list[float]:
    return [each.result[key] for each in results if is_number(each.result.get(key))]


def _rounding_slack(database: KeptDatabase, table: TableName, rule: Rule) -> float:
    """How far the order of addition may move the value that the rule observes. 0 unless it adds up floats."""
    floats = {fold(name): quote(name) for name, kind in database.tables[table].columns.items() if kind in FLOATS}
    column = floats.get(fold(rule.column or ""))
    if not (column and any(word in rule.type for word in ("_sum_", "_mean_", "_stdev_"))):
        return 0
    size = f"{'sum' if '_sum_' in rule.type else 'avg'}(abs({column}) * {EPSILON}) FILTER (isfinite({column}))"
    return float(database.run(f"SELECT coalesce({size}, 0) * sqrt(count(*)) FROM {table.sql}")[0][0])


def _run(database: KeptDatabase, kept: KeptSuite, rules: Sequence[Rule], at: datetime) -> list[SanitizedResult]:
    database.set_clock(at)
    surroundings = _KeptSurroundings(database, kept, at)
    dataset = replace(surroundings.dataset(kept.table, kept.ignored), loaded=True, surroundings=surroundings)
    validation = run_suite(dataset, Suite(kept.name, tuple(rules), ""), result_format=COUNTS_ONLY)
    return [_sanitized(result, kept) for result in validation.results]


def _sanitized(found: RuleResult, kept: KeptSuite) -> SanitizedResult:
    result = SanitizedResult.of(found, keep_observed=True)
    if kept.breaks_key and "breaks_digest" in found.result:
        return result.with_breaks_id(found.result, bytes.fromhex(kept.breaks_key))
    return result


class _KeptSurroundings:
    """Gives controls the kept tables, and the earlier figures and the time of their validation."""

    def __init__(self, database: KeptDatabase, suite: KeptSuite, at: datetime) -> None:
        self._database, self._suite, self._at = database, suite, at
        self._source = DuckDBSource(database.cursor)

    def dataset(self, name: TableName, ignored: Collection[str] = ()) -> Dataset:
        """As a runner reads it: with no collation."""
        kept = self._database.tables.get(name)
        types = {column: kind for column, kind in self._source.columns(name.sql).items() if column not in ignored}
        relation = f"(SELECT {', '.join(map(quote, types))} FROM {name.sql})" if ignored else name.sql
        if kept is None or kept.collations:
            relation = uncollated(name.sql, types)
        return Dataset(self._source, relation, str(name), types=types)

    def table(self, name: TableName | None, columns: Collection[str], conditions: Collection[str]) -> Table:
        name = name or self._suite.table
        return table_of(replace(self.dataset(name), loaded=name == self._suite.table))

    def fetch(self, query: Combined) -> list[tuple[Any, ...]]:
        try:
            with self.gathered(query) as (source, select):
                return rows_of(source, select)
        except QueryError as error:
            raise rule_error(error) from None

    def gathered(self, query: Combined) -> AbstractContextManager[tuple[Source, Sql]]:
        return gathered(query, lambda _: self._source)

    def require_plain_sight(self, check: Check) -> None:
        """No row is shown to anyone."""

    def now(self) -> datetime:
        return self._at

    def past(self, series: str) -> Past:
        if (kept := self._suite.figures.get(series)) is None:
            raise RuleError(ErrorCode.ENGINE_FAILED, "its earlier figures were not kept")
        return Past(kept.at, [Figures(each.at, each.groups) for each in kept.earlier])

    def keep(self, series: str, groups: TextRows) -> None:
        """A re-performance adds nothing to a control's history."""
