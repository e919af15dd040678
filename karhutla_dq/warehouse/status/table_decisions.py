"""Asks the gate about several tables, of which some may lie in a source that is down."""

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate


def table_decisions(
    gate: Gate, reading: Reading, tables: list[TableName], *, even_if_off: bool = False
) -> list[tuple[list[TableName], Decision]]:
    """One decision on all the tables. If that is refused, one on each table for which it is not."""
    try:
        return [(tables, gate.decide(reading, (), tables, even_if_off=even_if_off))]
    except Refused as refusal:
        if refusal.status is Status.CANCELLED:
            raise
    singly = tables if len(tables) > 1 else ()
    return [each for table in singly for each in table_decisions(gate, reading, [table], even_if_off=even_if_off)]
