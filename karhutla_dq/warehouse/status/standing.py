"""The state of each table and each rule, as the gate takes them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.gate import GateProblem, Reason
from karhutla_dq.protocol.limits import HISTORY
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.status import (
    FailingRule,
    GetHistory,
    GetMonitored,
    Monitored,
    MonitoredTable,
    QuarantineStanding,
    RuleHistory,
    RuleState,
    SuiteHistory,
    TableHistory,
    TableReadiness,
    TableStanding,
    TrendPoint,
)
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.quarantine import SPLIT_SUITE, parts_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.warehouse.core.access.masks import may_be_tagged
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.facts import Gate
from karhutla_dq.warehouse.core.ledger.basis import digest_of_rules
from karhutla_dq.warehouse.core.ledger.history import cited, recent
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.status.visibility import HiddenTables, waiver_for


def table_standings(gate: Gate, reading: Reading, tables: list[TableName]) -> list[TableStanding]:
    hidden, split = HiddenTables(reading.access), set()
    with suppress(ConfigError):  # It is among each table's problems.
        split = set(gate.project.declared.split_from.values())
    upstream = _only_upstream(gate, reading, tables)
    standings = (
        _table(gate, reading, hidden, table, table in split, problems, waivers)
        for table, problems, waivers in _judged(gate, reading, tables, upstream, hidden)
    )
    return [
        each.model_copy(update={"state": "built"})
        if each.table in upstream and not (each.problems or each.failing or each.waivers)
        else each
        for each in standings
    ]


def _only_upstream(gate: Gate, reading: Reading, tables: list[TableName]) -> set[TableName]:
    """Those of the tables with `sql` and no suite that no report reads directly, whoever may see that report."""
    project = gate.project
    try:
        built = (table for table in tables if project.declared.config_of(table).sql)
        found = {table for table in built if all(file.advisory for file in project.suites.of(table))}
        if not found:
            return found
        asked = [(report.queries, report.requires) for report in project.reports.values()]
        exposures = project.dbt.exposures.values() if project.dbt else ()
    except ConfigError:
        return set()
    for queries, required in (*asked, *(((), named) for named in exposures)):
        with suppress(Refused), reading.refusals():  # That report's own state says why.
            found -= reading.reach(*queries).joined(*map(reading.reach_of_table, required)).tables
    return found


def _judged(
    gate: Gate, reading: Reading, tables: list[TableName], upstream: Collection[TableName], hidden: HiddenTables
) -> Iterator[tuple[TableName, list[GateProblem], list[Waiver]]]:
    """Each table with the problems and the waivers that the gate finds when it is asked about that table alone."""
    try:
        # With the gate off, a table that failed must still not look verified.
        decision = gate.decide(reading, (), tables, even_if_off=True, as_issuer=False, only_upstream=upstream)
    except Refused as refusal:
        for table in tables:
            if len(tables) > 1:  # One source that is down must not hide the other tables.
                yield from _judged(gate, reading, [table], upstream, hidden)
            else:
                yield table, [GateProblem(table=str(table), reason=Reason.UNKNOWN, message=refusal.reason)], []
        return
    hidden.add(place.table for place in decision.chain)
    waived = {place.table: each for place, each in decision.waived.items() if decision.chain[place].current}
    for table in tables:
        problems = decision.problems_of(table)
        # Asked about together, a table behind this one is held to more than this one asks of it.
        if len(tables) > 1 and not all(_is_own(table, each) for each in problems):
            yield from _judged(gate, reading, [table], upstream, hidden)
        else:
            yield table, problems, waived.get(table, [])


def table_history(gate: Gate, reading: Reading, request: GetHistory) -> TableHistory:
    """One table: its suites' rules as the files have them now, and each suite's latest whole-table validations."""
    table = request.table
    reading.access.require_read(table)
    reading.polling = True
    files = gate.project.suites.of(table)
    if not files and table not in gate.project.tables and reading.snapshot_id(table) is None:
        raise Refused(Status.NOT_FOUND, f"The project has no table {table}")
    (standing,) = table_standings(gate, reading, [table])
    suites = [_suite(gate, reading, standing, file.suite, file.label) for file in files if file.suite]
    return TableHistory(**dict(standing), suites=suites)


def monitored(gate: Gate, reading: Reading, request: GetMonitored) -> Monitored:
    reading.polling = True
    access, declared = reading.access, gate.project.declared
    if request.table:
        access.require_read(request.table)
        tables = [declared.split_from.get(request.table, request.table)]
    else:
        tables = sorted(filter(access.may_read, access.declared_tables - declared.split_from.keys()))
    spelled = {table: table for table in declared.tables}  # The views go by config/tables.yaml.
    tables = [spelled.get(table, table) for table in tables]
    limits = {table: each.max_rate for table in tables if (each := declared.config_of(table).quarantine)}
    standings = table_standings(gate, reading, [parts_of(table).valid for table in limits])
    rates = {table: _rate(gate, reading, each, limits[table]) for table, each in zip(limits, standings, strict=True)}

    def described(table: TableName) -> MonitoredTable:
        partition = declared.config_of(table).partition
        has_masked_days = may_be_tagged(reading, table, [fold(partition.column)] if partition else [], masked=True)
        withheld = not access.sees_whole(table) or (has_masked_days and reading.find(table) is not None)
        source = declared.source_name(table)
        return MonitoredTable(table=table, source=source, withheld=withheld, quarantine=rates.get(table))

    twice = list(filter(access.may_read, declared.split_from))
    return Monitored(tables=list(map(described, tables)), counted_twice=twice)


def _table(
    gate: Gate,
    reading: Reading,
    hidden: HiddenTables,
    table: TableName,
    is_split: bool,
    problems: list[GateProblem],
    waivers: list[Waiver],
) -> TableStanding:
    problems, waivers = hidden.problems(problems), [waiver_for(reading.access, each) for each in waivers]
    suites = {file.suite.name: file.suite for file in gate.project.suites.of(table) if file.suite}
    latest = {name: verdict for name, verdict in gate.ledger.latest(table).items() if name and name in suites}
    failing, whole = [], reading.access.sees_whole(table)
    for name, verdict in latest.items():
        rules = {rule.name: rule for rule in suites[name].rules}
        for entry in _with_observed(gate, reading, verdict) if whole else verdict.failed:
            rule = rules.get(entry.name)
            splits = is_split and rule is not None and rule.critical and isinstance(rule.check, RowCheck)
            on_a_number = rule and rule.digest in verdict.covered and "element_count" not in entry.result
            failing.append(
                FailingRule(
                    **dict(_shown(entry, whole)),
                    suite=name,
                    since=verdict.failing_since[entry.name],
                    set_aside=splits and not entry.error,
                    waiver=next((each for each in waivers if (each.suite, each.what) == (name, entry.name)), None),
                    demand=hidden.out_of_rule(table, rule, rule.check.describe()) if rule and on_a_number else None,
                )
            )
    return TableStanding(
        table=table,
        state=_table_state(table, problems, failing, waivers) if latest or problems else "unverified",
        valid=parts_of(table).valid if is_split else None,
        problems=problems,
        validated_at=min((each.validated_at for each in latest.values()), default=None),
        failing=failing,
        waivers=tuple(waivers),
        withheld=not whole,
    )


def _is_own(table: TableName, problem: GateProblem) -> bool:
    return fold(problem.table) == fold(str(table))


def _with_observed(gate: Gate, reading: Reading, verdict: Verdict) -> Sequence[SanitizedResult]:
    """A verdict's failures. If a critical one has no count to show, they are read again with their observed values."""
    is_bare = any(not (entry.result or entry.error) for entry in verdict.failed_critical)
    if is_bare and (stored := cited(gate.ledger, reading, verdict.link)):
        return [SanitizedResult(**entry) for entry in stored["results"] if not entry["success"]]
    return verdict.failed


def _table_state(
    table: TableName, problems: Sequence[GateProblem], failing: Sequence[FailingRule], waivers: Sequence[Waiver]
) -> TableReadiness:
    if not problems:
        return "waived" if waivers else "warned" if failing else "verified"
    if any(each.reason is not Reason.FAILED_CRITICAL or not _is_own(table, each) for each in problems):
        return "unverified"
    blocking = [rule for rule in failing if rule.blocks and not rule.waiver]
    are_all_named = {each.suite for each in problems} <= {rule.suite for rule in blocking}
    return "split" if are_all_named and all(rule.set_aside for rule in blocking) else "failed"


def _suite(gate: Gate, reading: Reading, standing: TableStanding, suite: Suite, file: str) -> SuiteHistory:
    past = recent(gate.ledger, reading, standing.table, suite.name, HISTORY)
    results = [{entry.name: _shown(entry, not standing.withheld) for entry in entries} for _, entries in past]
    outdated, hidden = _outdated(gate, reading, standing, suite), HiddenTables(reading.access)
    rules = [
        RuleHistory(
            name=rule.name,
            severity=rule.severity,
            description=hidden.out_of_rule(standing.table, rule, rule.description),
            latest=(latest := results[-1].get(rule.name) if results else None),
            state=_rule_state(standing, suite, latest, outdated.get(rule.name)),
            outdated_by=outdated.get(rule.name) if latest else None,
            trend=[_point(each[rule.name]) if rule.name in each else None for each in results],
        )
        for rule in suite.rules
    ]
    return SuiteHistory(name=suite.name, file=file, rules=rules, validations=[each for each, _ in past])


def _outdated(gate: Gate, reading: Reading, standing: TableStanding, suite: Suite) -> Mapping[str, Reason]:
    """For each rule whose latest result no longer counts, why. The gate's reasons come first."""
    if (verdict := gate.ledger.latest(standing.table).get(suite.name)) is None:
        return {}
    own = (each for each in standing.problems if _is_own(standing.table, each))
    reasons = (each.reason for each in own if each.suite in (suite.name, None))
    lasting = (Reason.DATA_CHANGED, Reason.TOO_OLD, Reason.STALE, Reason.UNKNOWN)
    if reason := next((each for each in reasons if each in lasting), None):
        return dict.fromkeys((rule.name for rule in suite.rules), reason)
    # The gate does not mind warnings, and the ledger knows them only by one digest of the whole suite.
    basis, of_warnings = verdict.basis, None
    if basis is None or basis.rules != digest_of_rules(suite):
        of_warnings = Reason.SUITE_CHANGED
    elif any(reading.state(TableName.parse(name)) != seen for name, seen in basis.tables.items()):
        of_warnings = Reason.DATA_CHANGED

    def reason_of(rule: Rule) -> Reason | None:
        return of_warnings if not rule.critical else None if rule.digest in verdict.covered else Reason.SUITE_CHANGED

    return {rule.name: reason for rule in suite.rules if (reason := reason_of(rule))}


def _rule_state(
    standing: TableStanding, suite: Suite, latest: SanitizedResult | None, outdated_by: Reason | None
) -> RuleState:
    if latest is None:
        return "not_run"
    if outdated_by:
        return "outdated"
    if latest.success:
        return "unjudged" if latest.unjudged else "passed"
    if latest.error or not latest.blocks:
        return "error" if latest.error else "warning"
    rule = next((each for each in standing.failing if (each.suite, each.name) == (suite.name, latest.name)), None)
    return "waived" if rule and rule.waiver else "set_aside" if rule and rule.set_aside else "failed"


def _rate(gate: Gate, reading: Reading, valid: TableStanding, limit: float) -> QuarantineStanding:
    state: RuleState = "not_run"
    summary = ""
    for suite in (file.suite for file in gate.project.suites.of(valid.table) if file.suite):
        if suite.name == SPLIT_SUITE and (verdict := gate.ledger.latest(valid.table).get(SPLIT_SUITE)):
            rule = next(rule for rule in suite.rules if rule.type == "quarantine_rate")
            failed = next((each for each in valid.failing if each.name == rule.name), None)
            outdated_by = _outdated(gate, reading, valid, suite).get(rule.name)
            if failed:
                state = _rule_state(valid, suite, failed, outdated_by)
                summary = "" if outdated_by or not (failed.result or failed.error) else failed.summary
            elif verdict.covered:
                state = "outdated" if outdated_by else "passed"
    return QuarantineStanding(max_rate=limit, valid=valid.table, state=state, summary=summary)


def _shown(entry: SanitizedResult, sees_whole: bool) -> SanitizedResult:
    """Its counts are of the whole table, so a caller under a row filter learns only whether the rule passed."""
    return entry if sees_whole else entry.model_copy(update={"result": {}})


def _point(entry: SanitizedResult) -> TrendPoint:
    numbers = (entry.result.get(key) for key in ("unexpected_percent", "unexpected_count", "observed_value"))
    return TrendPoint(entry.success, next((number for number in numbers if number is not None), None))
