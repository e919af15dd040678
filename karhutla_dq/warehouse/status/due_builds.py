"""Which derived tables are waiting to be built again, and what views and external tables are made from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.lineage import ChainLink
from karhutla_dq.protocol.status import DueTable, DueTables
from karhutla_dq.protocol.upkeep import HiddenInputs, ListDueBuilds, ListHiddenInputs
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.warehouse.core.access.filters import tables_named
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.decision import TableSnapshot
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate
from karhutla_dq.warehouse.status.table_decisions import table_decisions


def hidden_inputs(reading: Reading, request: ListHiddenInputs) -> HiddenInputs:
    """It leaves out what the caller may not read, and what lies in a source that is down."""
    faults = LoadFaults(reading, reading.state)
    found = HiddenInputs(views={}, filled_from={}, filters_read=dict(_read_by_issuers_filters(reading)))
    seen = set(request.tables).union(*found.filters_read.values())
    waiting = sorted(seen)
    for table in filter(reading.access.may_read, waiting):  # It grows meanwhile.
        inputs = []
        with suppress(Refused), reading.refusals():
            if reading.definition(table):
                inputs = found.views[table] = sorted(reading.reach_of_table(table).tables)
            elif not faults.is_declared(table) and (origin := faults.origin(table)):
                read = faults.entries(table, origin).newest_inputs()
                inputs = found.filled_from[table] = sorted(filter(faults.suites.of, read))
        waiting += set(inputs) - seen
        seen.update(inputs)
    return found


def _read_by_issuers_filters(reading: Reading) -> Iterator[tuple[str, list[TableName]]]:
    access, reports = reading.access, {}
    with suppress(ConfigError):
        reports = {name: report for name, report in access.project.reports.items() if report.allow_row_filters}
    for name, report in reports.items():
        with suppress(Refused), reading.refusals():
            read = filter(access.may_read, reading.reach(*report.queries).tables)
            pairs = product(access.holders_of(report.roles), read)
            named = tables_named(text for issuer, table in pairs for text in issuer.row_filters(table))
            yield name, sorted(filter(access.may_read, named))


def stale_tables(faults: LoadFaults) -> Iterator[TableName]:
    """The stale tables that may be built again unasked. An `as_built` copy is one only once its SQL is edited."""
    declared = faults.declared
    built = [name for name, config in declared.tables.items() if config.sql]
    for table in (*built, *filter(declared.checked_as, declared.split_from)):
        try:
            found = faults.of(table)
        except Refused as refusal:  # A lake that is down must not hold up the tables that do not need it.
            if refusal.status is not Status.UNAVAILABLE:
                raise
            continue
        if any(fault.reason is Reason.STALE and not fault.undeclared for fault in found):
            origin = faults.origin(table)
            if not faults.config(table).as_built or (origin and origin.load and origin.load.kind == "sql"):
                yield table


def builds_due(gate: Gate, reading: Reading, request: ListDueBuilds) -> DueTables:
    reading.polling = request.reports is None
    faults, due = LoadFaults(reading, reading.state), []
    if not (stale := list(filter(reading.access.may_read, stale_tables(faults)))):
        return DueTables(tables=[])
    if request.reports is not None:
        behind = {table for name in request.reports for table in _behind(gate, reading, name)}
        stale = [table for table in stale if table in behind]
    decisions = table_decisions(gate, reading, stale, even_if_off=True)
    for table, decision in ((table, decision) for tables, decision in decisions for table in tables):
        own = TableSnapshot(table, decision.snapshots[table])
        if _inputs_have_passed(decision, own):
            read = faults.declared_inputs(table)
            cause = [own.snapshot_id, faults.config(table).sql, *map(faults.state, sorted({*read.tables, *read.views}))]
            due.append(DueTable(table=table, reason=Reason.STALE, key=digest_of(cause)[:16]))
    return DueTables(tables=due)


def _behind(gate: Gate, reading: Reading, name: str) -> list[TableName]:
    with suppress(Refused, ConfigError):  # Issuing the report says why.
        report = gate.report(name)
        named = [*reading.reach(*report.queries).tables, *report.requires]
        chain = gate.decide(reading, (), named, even_if_off=True).chain
        return [gated.table for gated in chain.values() if gated.current]
    return []


def _inputs_have_passed(decision: Decision, own: TableSnapshot) -> bool:
    """True if nothing that the table is made from must be loaded, built or validated first."""
    may_wait = decision.chain[own].config.as_built  # It is built once, and so only from inputs with no fault at all.
    for snapshot in _reached(decision, decision.chain[own].links, lambda link: link.kind != "rule") - {own}:
        gated = decision.chain[snapshot]
        reasons = {problem.reason for problem in decision.by_snapshot[snapshot]} - {Reason.SAME_IDENTITY}
        if gated.config.dated_files and not may_wait:
            reasons.discard(Reason.INCOMPLETE)  # Whether a missing day matters is up to each report's period.
        rule_reads = [link for link in gated.links if link.kind == "rule"]
        if reasons and not may_wait and own in _reached(decision, rule_reads, lambda _: True):
            reasons &= {Reason.STALE, Reason.EDITED, Reason.INCOMPLETE}  # Its rules cannot pass before this is built.
        if reasons:
            return False
    return True


def _reached(
    decision: Decision, links: Iterable[ChainLink], follows: Callable[[ChainLink], bool]
) -> set[TableSnapshot]:
    reached, waiting = set(), list(links)
    while waiting:
        link = waiting.pop()
        if follows(link) and (snapshot := TableSnapshot(link.table, link.snapshot_id)) not in reached:
            reached.add(snapshot)
            waiting += decision.chain[snapshot].links
    return reached
