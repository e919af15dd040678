"""What a split was made from. It is a comment on the tagged table, and so changes in the split's own transaction."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from graphlib import CycleError, TopologicalSorter

from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.rules.quarantine import digest_of_split, parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.suite import SuiteFile
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.reach import reach_of
from karhutla_dq.warehouse.core.catalog.split_union import comment_on
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

FORMAT = 1


@dataclass(frozen=True)
class SplitNotes:
    basis: str = ""
    applied: dict[str, bool] = field(default_factory=dict)
    """Each rule that was run, and whether it is a foreign key. One that tagged no row has passed only if it is here."""

    @property
    def text(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self))


def read_notes(transaction: Transaction, tagged: TableName) -> SplitNotes:
    """The notes, which are empty if no split left any. `tagged` is spelled as the catalog spells it."""
    notes = json.loads(comment_on(transaction, tagged, "view") or comment_on(transaction, tagged) or "{}")
    return SplitNotes(**notes) if notes.pop("format", None) == FORMAT else SplitNotes()


def split_basis(transaction: Transaction, source: TableName, files: Sequence[SuiteFile]) -> tuple[str, set[TableName]]:
    """A digest of the rules and table versions that a split would depend on, and the tables and views it reads."""

    def find(table: TableName) -> TableVersion | None:
        return transaction.find(table) if transaction.catalogs.exists(table.key[0]) else None

    rules = [rule for file in files if file.suite for rule in file.suite.rules if isinstance(rule.check, RowCheck)]
    read = {source}
    for sql in (sql for rule in rules for sql in rule.queries(source)):
        with suppress(DataError):  # The rule fails whatever the data.
            reach = reach_of(sql, find)
            read |= {*reach.tables, *reach.views}
    versions = [(table.key, (stored := find(table)) and stored.version) for table in sorted(read)]
    problems = [file.problem for file in files if file.problem]
    return digest_of([digest_of_split(files), versions, problems]), read


def is_current(transaction: Transaction, source: TableName, basis: str) -> bool:
    """True if the split matches its inputs. Edits to its outputs are ignored, so that the verifier finds them."""
    tagged, *sides = map(transaction.find, parts_of(source))
    if tagged is None or not all(sides) or read_notes(transaction, tagged.table).basis != basis:
        return False
    faults = LoadFaults(transaction, transaction.state)
    return all(fault.reason is not Reason.STALE for part in parts_of(source) for fault in faults.of(part))


def splits_due(project: Project, transaction: Transaction) -> dict[TableName, str]:
    """The basis of each source whose split is missing or stale. Each comes after those whose splits it reads."""
    try:
        split_from, suites = project.declared.split_from, project.suites
    except ConfigError:  # Every gate is closed, and says why.
        return {}
    due, after = {}, {}
    for source in dict.fromkeys(split_from.values()):
        if transaction.catalogs.exists(source.key[0]) and transaction.find(source):
            basis, read = split_basis(transaction, source, suites.of(source))
            after[source] = {split_from[table] for table in read if table in split_from}
            if transaction.access.may_read(source) and not is_current(transaction, source, basis):
                due[source] = basis
    while True:
        try:
            return {source: due[source] for source in TopologicalSorter(after).static_order() if source in due}
        except CycleError as error:
            # Splits that read each other would make each other due for ever.
            for source in error.args[1]:
                after[source] = set()
                due.pop(source, None)
