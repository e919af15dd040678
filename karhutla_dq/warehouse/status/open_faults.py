"""Lists the faults that close a gate, and that an approver could waive."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from karhutla_dq.errors import Refused
from karhutla_dq.protocol.waivers import ListOpenFaults, OpenFault, OpenFaults, PreviewWaiver, WaivedKind, WaiverPreview
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.coverage import FaultName, part_played
from karhutla_dq.warehouse.core.gate.decision import TableSnapshot
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate
from karhutla_dq.warehouse.core.gate.waiving import preview_waiver
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.status.table_decisions import table_decisions
from karhutla_dq.warehouse.status.visibility import preview_for

_MOST_PREVIEWED = 50


def open_faults(gate: Gate, reading: Reading, _: ListOpenFaults) -> OpenFaults:
    reading.polling, access = True, reading.access
    blocked: dict[tuple[TableSnapshot, FaultName], list[str]] = {}
    for report, decision in _decisions(gate, reading):
        for snapshot, names in decision.to_waive.items():
            may_see = access.may_read(snapshot.table) and access.sees_whole(snapshot.table)
            if names and may_see and not part_played(decision.chain[snapshot], access.caller.identity):
                for name in names:
                    blocked.setdefault((snapshot, name), []).extend([report] if report else [])
    waiting = sorted(blocked, key=lambda each: (get_args(WaivedKind).index(each[1].kind), each[0].table, each[1].what))
    faults: list[OpenFault] = []
    for at, (snapshot, name) in enumerate(waiting):
        if len(faults) == _MOST_PREVIEWED:
            return OpenFaults(faults=faults, more=len(waiting) - at)
        request = PreviewWaiver(
            table=snapshot.table, what=name.what, suite=name.suite, snapshot_id=snapshot.snapshot_id
        )
        with suppress(Refused):  # Its validation is out of date, so there is nothing to sign yet.
            preview = shown_preview(gate.ledger, reading, request)
            faults.append(OpenFault(**dict(preview), reports=tuple(blocked[snapshot, name])))
    return OpenFaults(faults=faults, more=0)


def shown_preview(ledger: Ledger, reading: Reading, request: PreviewWaiver) -> WaiverPreview:
    return preview_for(reading.access, preview_waiver(ledger, reading, request))


def _decisions(gate: Gate, reading: Reading) -> Iterator[tuple[str | None, Decision]]:
    """Each report's, under its name, and then the tables'. A split's source counts through its valid table."""
    project = gate.project
    for name, report in project.reports.items():
        with suppress(Refused):  # The overview says why.
            yield name, gate.decide_report(reading, name, report, gate.values(report, {}))
    split = project.declared.split_from
    tables = {*project.suites.tables(), *project.tables, *split} - {*split.values()}
    readable = sorted(filter(reading.access.may_read, tables))
    yield from ((None, decision) for _, decision in table_decisions(gate, reading, readable))
