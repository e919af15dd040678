"""Tables as a runner sees them, and what each rule reads of them. Columns go by their folded names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.rules.column_names import ColumnNames
from karhutla_dq.rules.rule import Rule
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import view_id

Columns = Mapping[TableName, frozenset[str]]

_CANNOT_BE_READ = (Status.NOT_FOUND, Status.PERMISSION_DENIED, Status.INVALID_ARGUMENT)


@dataclass(frozen=True)
class RunnerView:
    """A table as a runner sees it."""

    table: TableName
    snapshot_id: str
    rows: int
    columns: Mapping[str, str]
    """With their types, by their own spelling."""
    tagged: frozenset[str]
    masks: Mapping[str, tuple[str, str]]
    """The tag and the mask of each column that is masked for the runner."""
    whole: bool
    is_view: bool = False
    """A view that a rule reads through. Its `snapshot_id` stands for its definition."""

    @cached_property
    def names(self) -> ColumnNames:
        return ColumnNames(self.columns)

    @cached_property
    def untagged(self) -> frozenset[str]:
        return frozenset(map(fold, self.columns)) - self.tagged


@dataclass(frozen=True)
class Reads:
    """What one rule reads."""

    others: list[RunnerView]
    """The tables besides its own, and the views on the way to them."""
    masked_tags: set[str]
    """The tags whose masks could change its verdict."""
    untagged: Columns | None
    """All the columns that it reads, if they all exist and none is tagged."""


def view_of(reading: Reading, name: TableName) -> RunnerView:
    """Refuses a SQL view, and a table that the runner may not read."""
    snapshot = reading.snapshot(name)
    table = snapshot.table
    tagged, masks, whole = frozenset(reading.tags(table)), reading.masks(table), reading.access.sees_whole(table)
    return RunnerView(table, snapshot.snapshot_id, snapshot.rows, snapshot.columns, tagged, masks, whole)


def view_of_other(reading: Reading, name: TableName) -> RunnerView:
    """For a table or a SQL view that a rule reads besides its own table."""
    if definition := reading.definition(name):
        return RunnerView(name, view_id(definition), 0, {}, frozenset(), {}, whole=True, is_view=True)
    return view_of(reading, name)


def others_of(reading: Reading, rule: Rule, own: TableName) -> set[TableName] | None:
    """The other tables and the views that it reads. None if the runner cannot run its SQL."""
    if not (queries := rule.queries(own)):
        return set()
    try:
        reach = reading.reach(*queries)
        return {*(reading.snapshot(table).table for table in reach.tables - {own}), *reach.views}
    except Refused as refusal:
        if refusal.status not in _CANNOT_BE_READ:
            raise
        return None


def reads_of(reading: Reading, own: RunnerView, look: Callable[[TableName], RunnerView], rule: Rule) -> Reads | None:
    """None if the runner cannot have run the rule's SQL."""
    if (names := others_of(reading, rule, own.table)) is None:
        return None
    others = [look(name) for name in names]
    named, beyond = rule.columns_in(own.names), _columns_beyond(reading, rule, own, others)
    tags = {tag for column, (tag, mask) in own.masks.items() if column in named and not rule.survives(column, mask)}
    read, clear = {}, True
    for seen in (own, *(other for other in others if not other.is_view)):
        unnamed = beyond.get(seen.table, frozenset())
        tags |= {tag for column, (tag, _) in seen.masks.items() if column in unnamed}
        read[seen.table] = unnamed | named if seen is own else unnamed
        clear &= read[seen.table] <= seen.untagged
    return Reads(others, tags, read if clear else None)


def _columns_beyond(reading: Reading, rule: Rule, own: RunnerView, others: list[RunnerView]) -> Columns:
    """The columns that a rule reads besides those it names. Where that is not known, every column."""
    if rule.check.has_users_sql:
        queries = list(rule.queries(own.table))
    elif rule.columns is None:
        return {seen.table: frozenset(map(fold, seen.columns)) for seen in (own, *others)}
    elif not any(other.is_view for other in others):
        return rule.check.reads_elsewhere()
    else:  # a view may give any column any name
        joined = rule.check.reads_elsewhere().items()
        queries = [f"SELECT {', '.join(map(quote, columns)) or 1} FROM {table.sql}" for table, columns in joined]
    read: dict[TableName, frozenset[str]] = {}
    for sql in queries:
        read |= {table: read.get(table, frozenset()) | more for table, more in reading.columns_read(sql).items()}
    return read
