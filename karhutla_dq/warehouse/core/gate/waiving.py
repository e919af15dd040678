"""An approver's actions: previewing a waiver, signing it, and revoking it."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import did_you_mean, first_few
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import (
    LONGEST_TERM,
    ListedWaiver,
    PreviewWaiver,
    RevokeWaiver,
    Waivable,
    Waive,
    Waiver,
    WaiverPreview,
)
from karhutla_dq.rules.rule import Rule, digest_of
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate import wording
from karhutla_dq.warehouse.core.gate.chain_walk import ChainWalk
from karhutla_dq.warehouse.core.gate.coverage import Fault, FaultName, part_played, terms_of, waivable
from karhutla_dq.warehouse.core.gate.decision import GatedTable, TableSnapshot
from karhutla_dq.warehouse.core.ledger.history import cited
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.core.ledger.waivers import Terms

_MOST_NAMED = 10


class _Choice(NamedTuple):
    gated: GatedTable
    name: FaultName
    fault: Fault


class _Draft(NamedTuple):
    preview: WaiverPreview
    on_record: Waivable
    """The same, with no observed value."""
    terms: Terms


def preview_waiver(ledger: Ledger, reading: Reading, request: PreviewWaiver) -> WaiverPreview:
    return _draft(ledger, reading, request).preview


def waive(ledger: Ledger, reading: Reading, request: Waive) -> Waiver:
    draft, zone, until = _draft(ledger, reading, request), reading.access.project.settings.timezone, request.until
    today, latest = _today(reading), draft.preview.latest_until
    if until is None and draft.preview.kind == "rule":
        raise _bad(f"A waiver of a rule needs a last day. Give `until`, from {today} to {latest}.")
    if until and not today <= until <= latest:
        cause = "has passed" if until < today else f"is more than {LONGEST_TERM.days} days away"
        raise _bad(f"{until} {cause}. Give a last day from {today} to {latest}, in the time zone {zone}.")
    if request.digest != draft.preview.digest:
        reason = "What this waiver would cover is not what that preview showed. Nothing was signed: preview it again."
        raise Refused(Status.FAILED_PRECONDITION, reason, Code.SNAPSHOT_CHANGED)
    waiver = Waiver(
        **dict(draft.on_record),
        waiver_id=secrets.token_hex(6),
        reason=request.reason,
        until=until,
        lapses_at=datetime.combine(until + timedelta(days=1), time(), zone).astimezone(UTC) if until else None,
        approved_by=reading.access.caller.identity,
        approved_at=datetime.now(UTC),
    )
    ledger.waivers.add(waiver, draft.terms)
    return waiver


def revoke_waiver(ledger: Ledger, reading: Reading, request: RevokeWaiver) -> ListedWaiver:
    identity, now = reading.access.caller.identity, datetime.now(UTC)
    with ledger.waivers.unchanging():
        if (record := ledger.waivers.find(request.waiver_id)) is None:
            reason = f"There is no waiver {request.waiver_id[:40]!r}. `karhutla-dq waive --list` shows their ids."
            raise Refused(Status.NOT_FOUND, reason)
        reading.access.require_read(record.waiver.table)
        if record.revoked_by:
            reason = f"Waiver {request.waiver_id} was revoked already, by {record.revoked_by}."
            raise Refused(Status.FAILED_PRECONDITION, reason)
        ledger.waivers.revoke(record.waiver, identity, now)
    return ListedWaiver(**dict(record.waiver), state="revoked", revoked_by=identity, revoked_at=now)


def held_by_copies(ledger: Ledger, reading: Reading) -> list[GatedTable]:
    """The snapshots behind `as_built` and external tables, as they were read. It skips a source that is down."""
    loads, found = LoadFaults(reading, reading.state), dict[TableSnapshot, GatedTable]()
    local = (name for name, _ in reading.list_tables() if reading.catalogs.exists(name.key[0]))
    for table in sorted({*loads.declared.tables, *loads.suites.tables(), *local}):
        with suppress(Refused), reading.refusals():
            config = loads.config(table)
            origin = loads.origin(table) if reading.catalogs.exists(table.key[0]) else None
            if config.as_built or (
                origin and loads.entries(table, origin).inputs and (config.external or origin.writes)
            ):
                chain = ChainWalk(reading, ledger, {}).walk([table])
                found |= {snapshot: gated for snapshot, gated in chain.items() if gated.frozen}
    return list(found.values())


def _draft(ledger: Ledger, reading: Reading, request: PreviewWaiver | Waive) -> _Draft:
    access, table = reading.access, request.table
    access.require_read(table)
    if not access.sees_whole(table):
        reason = f"A row filter hides some of {table} from {access.caller.identity}, who so cannot waive its faults"
        raise Refused(Status.PERMISSION_DENIED, reason)
    with reading.refusals():
        gated, name, fault = _choose(ledger, reading, request)
    if part := part_played(gated, access.caller.identity):
        raise Refused(Status.PERMISSION_DENIED, f"{access.caller.identity} {part}, so someone else must waive this")
    assert gated.snapshot.snapshot_id
    rule, numbers = None, dict[str, Any]()
    if verdict := fault.verdict:
        rule, result = _rule(gated, name, verdict), _result(ledger, reading, verdict, name.what)
        found, on_record, numbers = result.summary, result.without_observed().summary, result.result
    else:
        found = on_record = _cause(gated, name)
    terms = terms_of(name, fault, rule, numbers)
    shown = Waivable(
        table=gated.table,
        **name._asdict(),
        snapshot_id=gated.snapshot.snapshot_id,
        validation_id=verdict.validation_id if verdict else None,
        found=on_record,
        covers=wording.reach_of_waiver(name.kind, terms),
    )
    read = {str(each): seen for each, seen in verdict.snapshots.items()} if verdict else {}
    preview = WaiverPreview(
        **dict(shown) | {"found": found},
        demand=rule.description if rule else None,
        current=gated.current,
        latest_until=_today(reading) + LONGEST_TERM,
        digest=digest_of([table.key, name, shown.snapshot_id, read, numbers, terms.model_dump(mode="json")])[:32],
    )
    return _Draft(preview, shown, terms)


def _choose(ledger: Ledger, reading: Reading, request: PreviewWaiver | Waive) -> _Choice:
    """The fault of the table as it is now, or else that of an earlier snapshot which a copy holds."""
    table, wanted = request.table, request.snapshot_id or ""
    own = ChainWalk(reading, ledger, {}).current(table)
    choices = list(_matching(own, request))
    fresh = [each for each in choices if not _is_outdated(reading, each)]
    if not fresh:
        copied = (gated for gated in held_by_copies(ledger, reading) if gated.table == table)
        fresh = [each for gated in copied for each in _matching(gated, request) if not _is_outdated(reading, each)]
    if len(snapshots := sorted({str(each.gated.snapshot.snapshot_id)[:12] for each in fresh})) > 1:
        raise _bad(f"Copies hold several snapshots of {table} with this fault. Name one: {', '.join(snapshots)}.")
    if len(fresh) > 1:
        suites = ", ".join(repr(each.name.suite) for each in fresh if each.name.suite)
        raise _bad(f"{table} has several faults called {request.what!r}. Name the rule's suite: {suites}.")
    if fresh:
        return fresh[0]
    if choices:
        reason = f"{table}, its rule or a table that its rules read has changed since it was validated."
        raise Refused(Status.FAILED_PRECONDITION, f"{reason} {wording.NextSteps(table, own.config, False).validate()}")
    if wanted and not (own.snapshot.snapshot_id or "").startswith(wanted):
        raise Refused(Status.NOT_FOUND, f"No copy holds a snapshot {wanted[:64]!r} of {table} that has this fault.")
    raise _nothing_to_waive(own, request)


def _matching(gated: GatedTable, request: PreviewWaiver | Waive) -> Iterator[_Choice]:
    if (gated.snapshot.snapshot_id or "").startswith(request.snapshot_id or ""):
        for name, fault in waivable(gated).items():
            if name.what == request.what and request.suite in (None, name.suite):
                yield _Choice(gated, name, fault)


def _is_outdated(reading: Reading, choice: _Choice) -> bool:
    """True for a failure of a table that is current, if its validation is of other data or of another rule."""
    gated, name, verdict = choice.gated, choice.name, choice.fault.verdict
    if verdict is None or not gated.current:
        return False
    has_moved = any(seen is None or reading.state(table) != seen for table, seen in verdict.snapshots.items())
    return has_moved or _rule(gated, name, verdict) is None


def _nothing_to_waive(gated: GatedTable, request: PreviewWaiver | Waive) -> Refused:
    table, what = gated.table, request.what
    if gated.snapshot.snapshot_id is None:
        return Refused(Status.NOT_FOUND, f"There is no table {table}.")
    verdicts = (verdict for suite, verdict in gated.verdicts.items() if request.suite in (None, suite))
    for entry in (entry for verdict in verdicts for entry in verdict.failed if entry.name == what):
        if entry.error:
            cause = f"could not be evaluated ({entry.error}), and an error cannot be waived. Mend the rule or the table"
        elif not entry.blocks:
            cause = "is a warning. It blocks nothing, and needs no waiver"
        else:
            cause = "was not validated as its suite's file has it. Validate the table again"
        return Refused(Status.FAILED_PRECONDITION, f"The rule {what} of {table} {cause}.")
    names = [name.what for name in waivable(gated)]
    some = first_few(names, _MOST_NAMED)
    hint = f"These can be waived: {some}.{did_you_mean(what, names)}" if names else "It has nothing that can be waived."
    where = f" in the suite {request.suite[:100]!r}" if request.suite else ""
    return Refused(Status.NOT_FOUND, f"{table} has no failed rule, edit or missing day {what[:100]!r}{where}. {hint}")


def _rule(gated: GatedTable, name: FaultName, verdict: Verdict) -> Rule | None:
    """The rule that failed, if its suite's file still has it as it was."""
    rules = (rule for file in gated.files if file.suite and file.suite.name == name.suite for rule in file.suite.rules)
    return next((rule for rule in rules if rule.digest == verdict.waivable[name.what].digest), None)


def _result(ledger: Ledger, reading: Reading, verdict: Verdict, rule: str) -> SanitizedResult:
    """From the archive, and with an observed value only if the caller may see it."""
    validation: Mapping[str, Any] | None = cited(ledger, reading, verdict.link)
    if validation is None:
        reason = f"The validation is missing from the archive or altered ({verdict.link.key})."
        raise Refused(Status.FAILED_PRECONDITION, f"{reason} Run `karhutla-dq archive verify`; validate again.")
    return next(SanitizedResult(**entry) for entry in validation["results"] if entry["name"] == rule)


def _cause(gated: GatedTable, name: FaultName) -> str:
    if name.kind == "edit":
        assert gated.origin
        return wording.edits(gated.origin.writes, gated.origin.write_count)
    cause = next((each.cause for each in gated.faults if name.what in each.days), "No file was loaded yet for")
    held = " The table holds an earlier load of it." if name.what in gated.days else ""
    return f"{cause} {name.what}.{held}"


def _today(reading: Reading) -> date:
    return datetime.now(reading.access.project.settings.timezone).date()


def _bad(reason: str) -> Refused:
    return Refused(Status.INVALID_ARGUMENT, reason, Code.BAD_REQUEST)
