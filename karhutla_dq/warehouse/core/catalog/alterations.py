"""Tells an ALTER TABLE that changes no value, and so is no edit, from one that may."""

from karhutla_dq.names import fold, quote
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.tokens import find, join
from karhutla_dq.warehouse.core.catalog.statements import Words, WriteStatement
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

_EXACT = {Kind.INTEGER, Kind.DECIMAL}
# No float is wider than an exact type: 70000.10 comes back from a FLOAT, yet adds up as 70000.1015625.
_WIDER = {**dict.fromkeys(_EXACT, _EXACT), Kind.FLOAT: {Kind.FLOAT}, Kind.DATE: {Kind.TIMESTAMP}}


def keeps_every_value(transaction: Transaction, statement: WriteStatement, stored: TableVersion) -> bool:
    """True for adding an empty column, a constraint or a default, and for widening a column. Call it before it runs."""
    tail, words = statement.tail, Words(statement.tail)
    if words.take("add"):
        return find(tail, "default", "as", "generated") == len(tail)
    if not words.take("alter column", "alter"):
        return False
    name = fold(words.path()[0])
    if words.take("set default", "drop default", "set not null", "drop not null"):
        return True
    old = next((kind for column, kind in stored.columns.items() if fold(column) == name), None)
    if old is None or not words.take("set data type", "type") or find(tail, "using", "collate") < len(tail):
        return False
    [(new,)] = transaction.run(f"SELECT typeof(CAST(NULL AS {join(tail[words.place :])}))")
    if kind_of(new) not in _WIDER.get(kind_of(old), ()):
        return False
    changed = f"TRY_CAST(TRY_CAST({quote(name)} AS {new}) AS {old}) IS DISTINCT FROM {quote(name)}"
    return not transaction.run(f"SELECT 1 FROM {stored.table.sql} WHERE {changed} LIMIT 1")
