"""Splits a table by its row-level rules. The three tables that come of it change in one transaction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Duplicates, Steps
from karhutla_dq.rules.quarantine import ADDED, FAILED_RULES, INGESTED_AT, likeness, parts_of
from karhutla_dq.rules.references import ForeignKey
from karhutla_dq.rules.results import summarize
from karhutla_dq.rules.rows import RowCheck, Unique
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.sql import Literal, Sql, all_of, joined
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sources.duckdb import DuckDBSource
from karhutla_dq.sources.source import QueryError, uncollated
from karhutla_dq.warehouse.storage.governor import Governor
from karhutla_dq.warehouse.storage.masks import checked_masks, taint_of
from karhutla_dq.warehouse.storage.splitnotes import SplitNotes, is_current, split_basis, write_notes
from karhutla_dq.warehouse.storage.writelog import Fingerprint, Stored
from karhutla_dq.warehouse.storage.writing import Writing, Written

_ROW = '"karhutla row"'
_MOST_CANDIDATES = 100_000
_MAY_QUOTE_A_ROW = (ErrorCode.QUERY_FAILED, ErrorCode.ENGINE_FAILED)


@dataclass(frozen=True)
class Split(Written):
    quarantined: int
    skipped: Mapping[str, str]
    """The warnings that could not be evaluated, and why. No row is tagged with them."""


class _Aborted(Exception):
    """A warning's query failed, and took the transaction with it."""


def split(project: Project, writing: Writing, table: TableName, *, if_due: bool = False) -> Split:
    """With `if_due`, a split that is current stands, and so do its verdicts."""
    files = _suite_files(project, table)
    rules = _row_rules(files)
    skipped: dict[Rule, str] = {}
    while True:
        try:
            with writing.refusals():
                return _split(writing, table, files, rules, skipped, if_due)
        except _Aborted:
            continue


def _suite_files(project: Project, table: TableName) -> list[SuiteFile]:
    config = project.tables.get(table)
    if not (config and config.quarantine):
        raise ConfigError(f"config/tables.yaml gives {table} no `quarantine`, so it cannot be split")
    files = project.suites.of(table)
    if problems := [file.problem for file in files if file.problem]:
        raise ConfigError(f"{table} cannot be split until this is mended: {'; '.join(problems)}")
    return files


def _row_rules(files: Sequence[SuiteFile]) -> list[Rule]:
    """Each name means one rule. Where suites use a name for different rules, each gets its suite's before it."""
    found = {
        (rule.name, rule.severity, rule.digest): (file.suite.name, rule)
        for file in files
        if file.suite
        for rule in file.suite.at().rules
        if isinstance(rule.check, RowCheck)
    }
    uses = Counter(name for name, _, _ in found)
    return [
        replace(rule, name=f"{suite}.{rule.name}") if uses[rule.name] > 1 else rule for suite, rule in found.values()
    ]


def _split(
    writing: Writing,
    name: TableName,
    files: Sequence[SuiteFile],
    rules: list[Rule],
    skipped: dict[Rule, str],
    if_due: bool,
) -> Split:
    writing.access.require_read(name)
    with writing.rebuilding(parts_of(name)) as (new_governor, changes):
        source = _whole(writing, writing.require(name), None)
        parts, earlier, read = parts_of(source.table), _check_names(writing, source), {source.table}
        basis, _ = split_basis(writing, name, files)
        if if_due and is_current(writing, name, basis):  # under the lock, since another split may just have ended
            return Split(parts.tagged, 0, frozenset(), frozenset(), 0, {})
        writing.run("CREATE TEMP TABLE flaws (position BIGINT, rule VARCHAR)")
        judged = uncollated(source.table.sql, source.columns) if writing.collated(source) else source.table.sql
        planner = Planner(DuckDBSource(writing.cursor), Sql(judged))
        # Warnings first, so that little work is lost if one of them aborts the transaction.
        for rule in sorted((rule for rule in rules if rule not in skipped), key=lambda rule: rule.critical):
            try:
                read |= _other_tables(writing, new_governor(), rule, source)
                _find_flaws(planner, rule, source)
            except RuleError as error:
                writing.check_interrupt()
                _give_up(source, rule, error, skipped)
        _find_unchanged(writing, source, earlier)
        # In the source's order, which the rules on increasing and decreasing values judge.
        tagged = f"""
            SELECT source.* EXCLUDE ({_ROW}), coalesce(verdicts.names, []) AS {FAILED_RULES},
                   coalesce(unchanged.since, now()) AS {INGESTED_AT}
            FROM {_numbered(source.table.sql)} AS source
            LEFT JOIN (SELECT position, list_sort(list(rule)) AS names FROM temp.flaws GROUP BY position) AS verdicts
                ON source.{_ROW} = verdicts.position
            LEFT JOIN temp.unchanged ON source.{_ROW} = unchanged.position
            ORDER BY source.{_ROW}"""
        critical = ", ".join(Literal(rule.name).text for rule in rules if rule.critical)
        aside = f"FROM {parts.tagged.sql} WHERE list_has_any({FAILED_RULES}, [{critical}])"
        counts: list[int] = []
        for part, select in zip(parts, (tagged, f"{aside} IS FALSE", aside), strict=True):
            counts += writing.run(f"CREATE OR REPLACE TABLE {part.sql} AS {select}")[0]
            changes.created(part, {column: taint_of(writing.access, source, column) for column in _columns(source)})
        sides = [writing.fingerprint(writing.require(part)) for part in parts[1:]]
        writing.require(parts.tagged).fingerprint = Fingerprint(*map(sum, zip(*sides, strict=True)))  # saves a scan
        applied = {rule.name: isinstance(rule.check, ForeignKey) for rule in rules if rule not in skipped}
        write_notes(writing, parts.tagged, SplitNotes(basis, applied))
    notes = {rule.name: why for rule, why in skipped.items()}
    return Split(parts.tagged, counts[0], frozenset(read), frozenset(parts), counts[2], notes)


def _columns(stored: Stored) -> set[str]:
    return set(map(fold, stored.columns))


def _numbered(relation: str) -> str:
    return f"(SELECT *, row_number() OVER () AS {_ROW} FROM {relation})"


def _whole(writing: Writing, stored: Stored, needed: frozenset[str] | None) -> Stored:
    """A split runs on real values, so its caller must see every row, and the `needed` columns or else all."""
    who, masks = writing.access.caller.identity, checked_masks(writing, stored)
    if stored.view:
        raise Refused(Status.INVALID_ARGUMENT, f"{stored.table} is a view, and only a table can be split")
    if writing.access.row_filtered(stored.table):
        raise Refused(Status.PERMISSION_DENIED, f"The split reads all of {stored.table}, and {who} has a row filter")
    for column in sorted(masks.keys() if needed is None else masks.keys() & needed):
        problem = f"The split reads {stored.table}.{column}, so a role of {who} must unmask {masks[column][0]}"
        raise Refused(Status.PERMISSION_DENIED, problem)
    return stored


def _check_names(writing: Writing, source: Stored) -> Stored | None:
    """Gives the earlier tagged table, if there is one."""
    for column in sorted(_columns(source) & {*ADDED, _ROW.strip('"')}):
        raise ConfigError(f"{source.table} has a column {column}, which the split adds itself. Rename it")
    found = [writing.find(part) for part in parts_of(source.table)]
    for stored in found:
        if stored and not _columns(stored).issuperset(ADDED):
            raise ConfigError(f"The split would replace {stored.table}, which no split made. Rename it, or drop it")
    return found[0]


def _other_tables(writing: Writing, governor: Governor, rule: Rule, source: Stored) -> set[TableName]:
    """Those that the rule reads, once it is certain that the caller may."""
    try:
        for query in rule.queries(source.table):
            governor.select(query)
    except Refused as refusal:
        raise (
            RuleError(ErrorCode.BAD_ARGUMENT, refusal.reason) if refusal.status is Status.NOT_FOUND else refusal
        ) from None
    needed = rule.check.reads_elsewhere()
    return {_whole(writing, stored, needed.get(table)).table for table, stored in governor.read.items()}


def _find_flaws(planner: Planner, rule: Rule, source: Stored) -> None:
    steps = _failing(rule.check, Table(Sql(_numbered(planner.relation.text)), source.columns))
    try:
        if isinstance(select := drive({rule: steps}, planner.measure)[rule], RuleError):
            raise select
        planner.fetch(Sql("INSERT INTO temp.flaws SELECT *, {} FROM ({})", Literal(rule.name), select))
    except QueryError as error:
        raise RuleError(ErrorCode.QUERY_FAILED, str(error)) from None


def _failing(check: Check, whole: Table) -> Steps[Sql]:
    assert isinstance(check, RowCheck)
    table = check.select(whole)
    test = yield from check.test(table)
    if isinstance(test, Unique):
        # Hashes only name candidates, which is far quicker than a window over every row. The rule's test decides.
        hashed, examined = Sql("hash({})", joined(", ", test.key)), all_of(table.selected, check.examined(table))
        (found,) = yield (Duplicates((hashed,), examined, _MOST_CANDIDATES),)
        if found.distinct <= _MOST_CANDIDATES:
            among = Column.of("", "UBIGINT", hashed).is_in(value for (value,), _ in found.examples)
            table = table.narrowed(all_of(table.selected, among), dates_in_text=table.dates_in_text)
    return (yield from check.failing(table, Sql(_ROW), test))


def _give_up(source: Stored, rule: Rule, error: RuleError, skipped: dict[Rule, str]) -> None:
    why = summarize(False, {}, error.code if error.code in _MAY_QUOTE_A_ROW else error.message.rstrip("."))
    if rule.critical:
        problem = f"{source.table} was not split, and its earlier split stands. The critical rule {rule.name}: {why}"
        raise Refused(Status.FAILED_PRECONDITION, f"{problem} To see more, validate {source.table}")
    skipped[rule] = why
    if error.code is ErrorCode.QUERY_FAILED:
        raise _Aborted


def _find_unchanged(writing: Writing, source: Stored, earlier: Stored | None) -> None:
    """Fills `unchanged`. Each earlier row passes its time to one identical row, so a further copy counts as new."""
    writing.run("CREATE TEMP TABLE unchanged (position BIGINT, since TIMESTAMPTZ)")
    if not earlier or {name: kind for name, kind in earlier.columns.items() if name not in ADDED} != source.columns:
        return
    values, labels = likeness(source.columns)
    new = f"(SELECT {values.text}, {_ROW} AS position FROM {_numbered(source.table.sql)})"
    old = f"(SELECT {values.text}, {_ROW} AS position, {INGESTED_AT} AS since FROM {_numbered(earlier.table.sql)})"
    # Most rows stand where they stood, and one pass over both tables pairs those.
    same = " AND ".join(f"new.{label.text} IS NOT DISTINCT FROM old.{label.text}" for label in labels)
    [(paired,)] = writing.run(
        f"INSERT INTO temp.unchanged SELECT new.position, old.since FROM {new} AS new POSITIONAL JOIN {old} AS old"
        f" WHERE new.position = old.position AND {same}"
    )
    if any(writing.run(f"SELECT count(*) FROM {stored.table.sql}") == [(paired,)] for stored in (source, earlier)):
        return
    writing.run(f"""
        INSERT INTO temp.unchanged FROM (
            SELECT unnest(list_sort(list(position) FILTER (since IS NULL))) AS position,
                   unnest(list_sort(list(since) FILTER (since IS NOT NULL))) AS since
            FROM (FROM (SELECT *, NULL AS since FROM {new} UNION ALL FROM {old} WHERE since IS NOT NULL)
                  WHERE position NOT IN (SELECT position FROM temp.unchanged))
            GROUP BY {joined(", ", labels).text}
        ) WHERE position IS NOT NULL AND since IS NOT NULL""")
