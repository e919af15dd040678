"""Lists waivers, each with whether the gate relies on it now."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial

from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.protocol.waivers import NOTICE, Covered, ListedWaiver, ListWaivers, Waivers, WaiverState
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.chain_walk import ChainWalk
from karhutla_dq.warehouse.core.gate.coverage import coverage, covers
from karhutla_dq.warehouse.core.gate.decision import GatedTable
from karhutla_dq.warehouse.core.gate.waiving import held_by_copies
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.waivers import WaiverRecord
from karhutla_dq.warehouse.status.visibility import waiver_for


def list_waivers(ledger: Ledger, reading: Reading, request: ListWaivers) -> Waivers:
    access, now = reading.access, datetime.now(UTC)
    sees_all = AUDITOR in access.roles
    if request.table and not sees_all:
        access.require_read(request.table)
    current, copied = cache(partial(_current, ledger, reading)), cache(partial(held_by_copies, ledger, reading))
    listed = []
    for table, records in ledger.waivers.by_table().items():
        if request.table in (None, table) and (sees_all or access.may_read(table)):
            for record in records:
                if not request.lapsing or _is_lapsing(record, current, copied, now):
                    listed.append(waiver_for(access, _listed(record, current, copied, now)))
    return Waivers(waivers=sorted(listed, key=lambda each: each.approved_at, reverse=True))


Current = Callable[[TableName], GatedTable | None]
Copied = Callable[[], Sequence[GatedTable]]


def _current(ledger: Ledger, reading: Reading, table: TableName) -> GatedTable | None:
    with suppress(Refused), reading.refusals():  # One source that is down must not hide the other tables' waivers.
        return ChainWalk(reading, ledger, {}).current(table)
    return None


def _listed(record: WaiverRecord, current: Current, copied: Copied, now: datetime) -> ListedWaiver:
    waiver, covering = record.waiver, None
    state: WaiverState | None = record.ended(now)
    if state is None:
        own = current(waiver.table)
        if own and own.snapshot.snapshot_id and covers(record, own, now):
            verdict = own.verdicts.get(waiver.suite or "")
            snapshot_id = (verdict.snapshots[own.table] if verdict else None) or own.snapshot.snapshot_id
            covering = Covered(snapshot_id=snapshot_id, validation_id=verdict.validation_id if verdict else None)
        in_use = covering or any(each.table == waiver.table and covers(record, each, now) for each in copied())
        state = "in_use" if in_use else "unused"
    return ListedWaiver(
        **dict(waiver), state=state, covering=covering, revoked_by=record.revoked_by, revoked_at=record.revoked_at
    )


def _is_lapsing(record: WaiverRecord, current: Current, copied: Copied, now: datetime) -> bool:
    """True if it lapses soon, and no waiver that lasts longer covers the same fault."""
    waiver = record.waiver
    if record.ended(now) or waiver.lapses_at is None or waiver.lapses_at - now > NOTICE:
        return False
    snapshots = filter(None, [current(waiver.table), *(each for each in copied() if each.table == waiver.table)])
    return any(waiver in coverage(each, now).waivers.values() for each in snapshots)
