"""Splits a table by its row-level rules. The three tables that come of it change in one transaction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.quarantine import ADDED, parts_of
from karhutla_dq.rules.references import ForeignKey
from karhutla_dq.rules.results import summarize
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.warehouse.core.access.governor import Governor
from karhutla_dq.warehouse.core.access.masks import checked_masks, tag_sources_of
from karhutla_dq.warehouse.core.catalog.tagged import can_be_union, create_union, materialize_union
from karhutla_dq.warehouse.core.catalog.versions import Fingerprint, TableVersion
from karhutla_dq.warehouse.core.catalog.write_transaction import Writing, Written
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, FailingRows
from karhutla_dq.warehouse.quarantine.notes import SplitNotes, is_current, split_basis
from karhutla_dq.warehouse.quarantine.sides import write_sides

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
        _check_names(writing, source)
        parts, read = parts_of(source.table), {source.table}
        basis, _ = split_basis(writing, name, files)
        if if_due and is_current(writing, name, basis):  # under the lock, since another split may just have ended
            return Split(parts.tagged, 0, frozenset(), frozenset(), 0, {})
        flaws = FailingRows(writing, source)
        # Warnings first, so that little work is lost if one of them aborts the transaction.
        for rule in sorted((rule for rule in rules if rule not in skipped), key=lambda rule: rule.critical):
            try:
                read |= _other_tables(writing, new_governor(), rule, source)
                flaws.find(rule)
            except RuleError as error:
                writing.check_interrupt()
                _give_up(source, rule, error, skipped)
        flaws.conclude()
        aside = write_sides(writing, source)
        applied = {rule.name: isinstance(rule.check, ForeignKey) for rule in rules if rule not in skipped}
        create_union(writing, parts, SplitNotes(basis, applied).text)
        carried = {column: tag_sources_of(writing.access, source, column) for column in _columns(source)}
        for part in parts:
            changes.created(part, carried)
        if not can_be_union(writing, source):
            materialize_union(writing, parts)
        sides = [writing.fingerprint(writing.require(part)) for part in parts[1:]]
        whole = writing.require(parts.tagged).fingerprint = Fingerprint(*map(sum, zip(*sides, strict=True)))
    notes = {rule.name: why for rule, why in skipped.items()}
    return Split(parts.tagged, whole.rows, frozenset(read), frozenset(parts), aside, notes)


def _columns(stored: TableVersion) -> set[str]:
    return set(map(fold, stored.columns))


def _whole(writing: Writing, stored: TableVersion, needed: frozenset[str] | None) -> TableVersion:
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


def _check_names(writing: Writing, source: TableVersion) -> None:
    for column in sorted(_columns(source) & {*ADDED, ROW.strip('"')}):
        raise ConfigError(f"{source.table} has a column {column}, which the split adds itself. Rename it")
    for stored in map(writing.find, parts_of(source.table)):
        if stored and not _columns(stored).issuperset(ADDED):
            raise ConfigError(f"The split would replace {stored.table}, which no split made. Rename it, or drop it")


def _other_tables(writing: Writing, governor: Governor, rule: Rule, source: TableVersion) -> set[TableName]:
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


def _give_up(source: TableVersion, rule: Rule, error: RuleError, skipped: dict[Rule, str]) -> None:
    why = summarize(False, {}, error.code if error.code in _MAY_QUOTE_A_ROW else error.message.rstrip("."))
    if rule.critical:
        problem = f"{source.table} was not split, and its earlier split stands. The critical rule {rule.name}: {why}"
        raise Refused(Status.FAILED_PRECONDITION, f"{problem} To see more, validate {source.table}")
    skipped[rule] = why
    if error.code is ErrorCode.QUERY_FAILED:
        raise _Aborted
