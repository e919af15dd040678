"""How tables were loaded, for a loader that does only what is needed, and the chain behind a report, for people."""

from datetime import UTC, datetime

from karhutla_dq.names import TableName
from karhutla_dq.protocol.lineage import GetLineage, Lineage
from karhutla_dq.protocol.origins import DescribeLoads, Loads, TableLoads
from karhutla_dq.sql.volatility import is_volatile
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.chain import ChainWalk
from karhutla_dq.warehouse.core.gate.coverage import Coverage, coverage, unwaived
from karhutla_dq.warehouse.core.gate.description import describe_chain
from karhutla_dq.warehouse.core.gate.facts import Gate


def describe_loads(gate: Gate, reading: Reading, request: DescribeLoads) -> Loads:
    walk = ChainWalk(reading, gate.ledger, {})
    faults = walk.loads

    def described(table: TableName) -> TableLoads:
        reading.access.require_read(table)
        origin = faults.origin(table)
        days = faults.entries(table, origin).days if origin and request.with_days else {}
        read = faults.declared_inputs(table)
        queries = [faults.config(table).sql or "", *read.views.values()]
        is_waived = bool(faults.of(table) and gate.ledger.waivers.of(table))
        covered = coverage(walk.current(table), datetime.now(UTC)) if is_waived else Coverage()
        left, waivers = unwaived(faults.of(table), covered)
        return TableLoads(
            table=table,
            snapshot_id=reading.snapshot_id(table),
            load=origin and origin.load,
            days={day: load for day, (_, load) in days.items()},
            faults=left,
            waivers=tuple(waivers),
            inputs=sorted(read.tables),
            volatile=bool(read.system_tables) or any(map(is_volatile, queries)),
        )

    with reading.refusals():
        return Loads(tables=list(map(described, request.tables)))


def lineage(gate: Gate, reading: Reading, request: GetLineage) -> Lineage:
    decision = gate.decide_named(reading, request.report, request.parameters, for_display=True)
    chain = describe_chain(gate.ledger, reading, decision)
    return Lineage(chain=chain, problems=decision.problems, enabled=bool(decision.max_age))
