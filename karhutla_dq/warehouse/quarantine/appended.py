"""Extends a split by the rows that were appended to its source, where that gives what a whole split would."""

from collections.abc import Sequence

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName
from karhutla_dq.rules.quarantine import FAILED_RULES, INGESTED_AT, parts_of
from karhutla_dq.rules.rule import Rule
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.reach import reach_of
from karhutla_dq.warehouse.core.catalog.split_union import can_be_union, is_union
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, numbered
from karhutla_dq.warehouse.quarantine.notes import read_notes

_APPENDED = 'temp.main."karhutla appended"'


def copy_appended(transaction: Transaction, source: TableVersion, rules: Sequence[Rule], digest: str) -> str | None:
    """Gives a table of the new rows, if they are few and nothing else has changed. `digest` is that of the rules."""
    snapshot_id = _split_at(transaction, source, rules, digest)
    growth = source.growth_since(snapshot_id) if snapshot_id else None
    if not (snapshot_id and growth and 0 < growth.rows <= transaction.fingerprint(source).rows // 3):
        return None
    if (first := transaction.first_appended_row(source, snapshot_id)) is None:
        return None
    # A copy, and counted, since a checkpoint may renumber the source's rows at any time.
    copied = transaction.run(
        f"CREATE OR REPLACE TEMP TABLE {_APPENDED} AS FROM {source.table.sql} WHERE rowid >= {first}"
    )
    return _APPENDED if copied == [(growth.rows,)] else None


def extend_sides(transaction: Transaction, source: TableVersion, appended: str) -> dict[TableName, int]:
    """Adds those rows to the valid and the quarantine table, by temp.verdicts. Gives the number added to each."""
    parts = parts_of(source.table)
    shown = f"source.* EXCLUDE ({ROW}), coalesce(verdicts.names, []) AS {FAILED_RULES}, now() AS {INGESTED_AT}"
    rows = f"{numbered(appended)} AS source LEFT JOIN temp.verdicts ON source.{ROW} = verdicts.position"
    added = {}
    for side, is_aside in ((parts.valid, "IS NOT TRUE"), (parts.quarantine, "IS TRUE")):
        select = f"SELECT {shown} FROM {rows} WHERE verdicts.aside {is_aside} ORDER BY source.{ROW}"
        [(added[side],)] = transaction.run(f"INSERT INTO {side.sql} {select}")
    return added


def _split_at(transaction: Transaction, source: TableVersion, rules: Sequence[Rule], digest: str) -> str | None:
    """The source's snapshot at its last split, if that split is untouched, and ran these rules on the same parents."""
    parts, faults = parts_of(source.table), LoadFaults(transaction, transaction.state)
    if not (is_union(transaction, parts.tagged) and can_be_union(transaction, source)):
        return None
    origin = faults.origin(parts.tagged)
    if not (origin and origin.load and origin.load.kind == "split" and origin.load.options.get("rules") == digest):
        return None
    if not all(each and each.load == origin.load and not each.writes for each in map(faults.origin, parts)):
        return None
    if read_notes(transaction, transaction.require(parts.tagged).table).applied.keys() != {rule.name for rule in rules}:
        return None
    if any(rule.uses_clock for rule in rules):
        return None
    then = {name: each.snapshot_id for name, each in faults.entries(parts.tagged, origin).newest_inputs().items()}
    for sql in (sql for rule in rules for sql in rule.queries(source.table)):
        try:
            reach = reach_of(sql, transaction.find)
        except DataError:
            return None
        # A view may read the clock. A key whose parent is the source itself finds that the source has changed.
        if reach.views or any(name not in then or faults.state(name) != then[name] for name in reach.tables):
            return None
    return then.get(source.table)
