"""Runs each table's checks as one suite, on the engine."""

from collections import defaultdict
from datetime import UTC, date, datetime

from karhutla_dq.backends.source import Dataset, QueryError, rows_of
from karhutla_dq.engine.koality.database import Database, MissingTable, open_database
from karhutla_dq.engine.koality.results import CheckResult, of_rule, without_table
from karhutla_dq.engine.run import run_suite
from karhutla_dq.errors import DataError, SuiteError
from karhutla_dq.formats.koality.config import Config, suite_of
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.results import RuleResult
from karhutla_dq.sql.nodes import Literal, Sql


def run_checks(config: Config, database: Database, today: date | None = None) -> list[CheckResult]:
    """One result for each check, in the config's order. A table that cannot be read fails its own checks only."""
    today, zone = today or datetime.now(UTC).date(), database.zone
    datasets: dict[str, Dataset] = {}
    unread: dict[str, DataError] = {}
    for name in dict.fromkeys(name for entry in config.entries for name in entry.tables):
        try:
            datasets[name] = database.dataset(name)
        except DataError as error:
            unread[name] = error

    def locate(name: str) -> str:
        return datasets[name].relation if name in datasets else name

    rules = [entry.rule(locate, today, zone) for entry in config.entries]
    by_table = defaultdict(list)
    found: dict[int, RuleResult] = {}
    for index, entry in enumerate(config.entries):
        if not unread.keys() & entry.tables:
            by_table[entry.check.table].append(index)
    for name, indexes in by_table.items():
        suite = suite_of(config.name, (rules[index] for index in indexes))
        try:
            found |= zip(indexes, run_suite(datasets[name], suite, result_format=COUNTS_ONLY).results, strict=True)
        except DataError as error:
            unread[name] = error

    results = []
    for index, (entry, rule) in enumerate(zip(config.entries, rules, strict=True)):
        day, name = rule.check.day or today, next((name for name in entry.tables if name in unread), "")
        if index in found:
            results.append(of_rule(entry, day, found[index]))
        elif isinstance(unread[name], MissingTable):
            results.append(without_table(entry, day, name, str(unread[name])))
        else:
            failure = RuleError(ErrorCode.QUERY_FAILED, str(unread[name]))
            results.append(of_rule(entry, day, RuleResult(rule, False, error=failure)))
    return results


def require_valid_patterns(config: Config, label: str) -> None:
    """Raises if DuckDB refuses one of the config's regexes. It does not run `database_setup`."""
    patterns = {each.arguments["regex_to_match"]: each for each in config.entries if "regex_to_match" in each.arguments}
    with open_database("", "") as database:
        for pattern, entry in patterns.items():
            try:
                rows_of(database, Sql("SELECT regexp_matches('', {})", Literal(pattern)))
            except QueryError as error:
                raise SuiteError(f"{label}: {entry.place}: regex_to_match: {error.cause}") from None
