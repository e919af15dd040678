"""How tables were loaded, for a loader that does only what is needed, and the chain behind a report, for people."""

from datetime import UTC, datetime
from functools import partial

from karhutla_dq.names import TableName
from karhutla_dq.protocol.lineage import ChainTable, GetLineage, Lineage
from karhutla_dq.protocol.origins import DescribeLoads, Loads, TableLoads
from karhutla_dq.protocol.tables import DescribeTable
from karhutla_dq.sql.volatility import is_volatile
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.chain_walk import ChainWalk
from karhutla_dq.warehouse.core.gate.coverage import Coverage, coverage, unwaived
from karhutla_dq.warehouse.core.gate.description import describe_chain
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.publishing import describe_table
from karhutla_dq.warehouse.status.visibility import waiver_for, write_for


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
        shown = partial(write_for, reading.access, table)
        return TableLoads(
            table=table,
            snapshot_id=reading.snapshot_id(table),
            load=shown(origin.load) if origin and origin.load else None,
            days={day: shown(load) for day, (_, load) in days.items()},
            faults=left,
            waivers=tuple(waiver_for(reading.access, each) for each in waivers),
            inputs=sorted(read.tables),
            volatile=bool(read.system_tables) or any(map(is_volatile, queries)),
            state=describe_table(reading, DescribeTable(table=table)) if origin and request.with_state else None,
        )

    with reading.refusals():
        return Loads(tables=list(map(described, request.tables)))


def lineage(gate: Gate, reading: Reading, request: GetLineage) -> Lineage:
    decision = gate.decide_named(reading, request.report, request.parameters, for_display=True)
    chain = [_as_shown(reading.access, each) for each in describe_chain(gate.ledger, reading, decision)]
    return Lineage(chain=chain, problems=decision.problems, enabled=bool(decision.max_age))


def _as_shown(access: Access, table: ChainTable) -> ChainTable:
    shown = partial(write_for, access, table.table)
    return table.model_copy(
        update={
            "load": table.load and shown(table.load),
            "days": tuple(map(shown, table.days)),
            "writes": tuple(map(shown, table.writes)),
            "waivers": tuple(waiver_for(access, each) for each in table.waivers),
        }
    )
