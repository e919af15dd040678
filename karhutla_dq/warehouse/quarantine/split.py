"""Splits a table by its row-level rules. The three tables that come of it change in one transaction."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.quarantine import ADDED, digest_of_split, parts_of
from karhutla_dq.rules.references import ForeignKey
from karhutla_dq.rules.results import summarize
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.warehouse.core.catalog.derivation import Derivation
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.core.catalog.write_transaction import Writing, Written
from karhutla_dq.warehouse.quarantine.appended import copy_appended, extend_sides
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, FailingRows
from karhutla_dq.warehouse.quarantine.notes import SplitNotes, is_current, split_basis
from karhutla_dq.warehouse.quarantine.pairing import count_rows
from karhutla_dq.warehouse.quarantine.sides import write_sides

_MAY_QUOTE_A_ROW = (ErrorCode.QUERY_FAILED, ErrorCode.ENGINE_FAILED)
_ENDS_THE_TRANSACTION = (ErrorCode.QUERY_FAILED, ErrorCode.TIMED_OUT, ErrorCode.MEMORY_CAP)


@dataclass(frozen=True)
class Split(Written):
    quarantined: int
    skipped: Mapping[str, str]
    """The warnings that could not be evaluated, and why. No row is tagged with them."""


class _AlreadyCurrent(Exception):
    """The split matches its inputs, so its transaction is given up."""


class _Aborted(Exception):
    """A warning's query failed and took the transaction with it, or the appended rows cannot be judged alone."""


def split(project: Project, writing: Writing, table: TableName, *, if_due: bool = False) -> Split:
    """Replaces the table's tagged, valid and quarantine tables. With `if_due`, only if they are stale."""
    files = _suite_files(project, table)
    rules = row_rules(files)
    skipped: dict[Rule, str] = {}
    may_extend = True
    while True:
        try:
            return _split(writing, table, files, rules, skipped, if_due=if_due, may_extend=may_extend)
        except _AlreadyCurrent:
            return Split(parts_of(table).tagged, 0, (), 0, {})
        except _Aborted:
            may_extend = False


def _suite_files(project: Project, table: TableName) -> list[SuiteFile]:
    config = project.tables.get(table)
    if not (config and config.quarantine):
        raise ConfigError(f"config/tables.yaml gives {table} no `quarantine`, so it cannot be split")
    files = project.suites.of(table)
    if problems := [file.problem for file in files if file.problem]:
        raise ConfigError(f"{table} cannot be split until this is mended: {'; '.join(problems)}")
    return files


def row_rules(files: Sequence[SuiteFile], now: datetime | None = None) -> list[Rule]:
    """The suites' row-level rules, each once. Different rules that share a name become `suite.name`."""
    found = {
        (rule.name, rule.severity, rule.digest): (file.suite.name, rule)
        for file in files
        if file.suite
        for rule in file.suite.at(now).rules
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
    *,
    if_due: bool,
    may_extend: bool,
) -> Split:
    with writing.deriving(name, parts_of(name), "The split") as derivation:
        source, parts = derivation.source, parts_of(derivation.source.table)
        _require_splittable(writing, source)
        basis, _ = split_basis(writing, name, files)
        if if_due and is_current(writing, name, basis):  # under the lock, since another split may just have ended
            raise _AlreadyCurrent
        digest = digest_of_split(files)
        appended = copy_appended(writing, source, rules, digest) if may_extend else None
        failing = FailingRows(writing, source, appended)
        # Warnings first, so that little work is lost if one of them aborts the transaction.
        for rule in sorted((rule for rule in rules if rule not in skipped), key=lambda rule: rule.critical):
            try:
                _declare_reads(derivation, rule)
                if appended and not failing.stands_apart(rule):
                    raise _Aborted
                failing.find(rule)
            except RuleError as error:
                writing.check_interrupt()
                if appended:
                    raise _Aborted from None
                _give_up(source, rule, error, skipped)
        failing.conclude()
        if appended:
            derivation.extended = extend_sides(writing, source, appended)
            rows, aside = count_rows(writing, source), count_rows(writing, writing.require(parts.quarantine))
        else:
            rows, aside = write_sides(writing, source)
        applied = {rule.name: isinstance(rule.check, ForeignKey) for rule in rules if rule not in skipped}
        derivation.facts = {"kind": "split", "rows": rows, "set_aside": aside, "options": {"rules": digest}}
        derivation.unite(parts, SplitNotes(basis, applied).text)
    notes = {rule.name: why for rule, why in skipped.items()}
    return Split(parts.tagged, rows, writing.writes, aside, notes)


def _columns(stored: TableVersion) -> set[str]:
    return set(map(fold, stored.columns))


def _require_splittable(writing: Writing, source: TableVersion) -> None:
    if source.view:
        raise Refused(
            Status.INVALID_ARGUMENT, f"{source.table} is a view, and only a table can be split", Code.IS_A_VIEW
        )
    for column in sorted(_columns(source) & {*ADDED, ROW.strip('"')}):
        raise ConfigError(f"{source.table} has a column {column}, which the split adds itself. Rename it")
    for stored in map(writing.find, parts_of(source.table)):
        if stored and not _columns(stored).issuperset(ADDED):
            raise ConfigError(f"The split would replace {stored.table}, which no split made. Rename it, or drop it")


def _declare_reads(derivation: Derivation, rule: Rule) -> None:
    """Declares the other tables that the rule reads. A missing one fails the rule, and not the whole split."""
    try:
        derivation.also_read(rule.queries(derivation.source.table), rule.check.reads_elsewhere())
    except Refused as refusal:
        if refusal.status is Status.NOT_FOUND:
            raise RuleError(ErrorCode.BAD_ARGUMENT, refusal.reason) from None
        raise


def _give_up(source: TableVersion, rule: Rule, error: RuleError, skipped: dict[Rule, str]) -> None:
    """Refuses the split if the rule that could not be run is critical. A warning is added to `skipped`."""
    why = summarize(False, {}, error.code if error.code in _MAY_QUOTE_A_ROW else error.message.rstrip("."))
    if rule.critical:
        problem = f"{source.table} was not split, and its earlier split stands. The critical rule {rule.name}: {why}"
        raise Refused(Status.FAILED_PRECONDITION, f"{problem} To see more, validate {source.table}")
    skipped[rule] = why
    if error.code in _ENDS_THE_TRANSACTION:
        raise _Aborted
