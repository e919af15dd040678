"""Whether a report could really be issued: the gate aside, someone must have its role, and its SQL must work."""

import shlex
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from karhutla_dq.backends.routing import read_select
from karhutla_dq.errors import ConfigError, DataError, Refused, Status
from karhutla_dq.names import fold
from karhutla_dq.project.policy import local_users
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.gate import AskGate, GateAnswer, Obstacle, Rehearsal
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.sql.volatility import is_volatile
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.rounding import require_no_rounding
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate
from karhutla_dq.warehouse.core.gate.issuer_limits import limits_of_issuer, mask_problems
from karhutla_dq.warehouse.core.reports.issue import as_recorded, require_distinct_columns, require_key, why_untrue
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.spreadsheets.workbook import require_formatted_columns
from karhutla_dq.warehouse.status.visibility import waiver_for

_DEFAULT_ISSUER = "local:reporter"
_KEPT_TRIALS = 4096
_PAGE_SECONDS = 5
_MEND = "Mend it in config/reports.yaml."
_GIVE_ROLE = "Give someone that role in config/policy.yaml, or change the report's `{}`."


class Stopwatch:
    """Ends a page's trials after a few seconds. Those that were made are kept, so the next page gets further."""

    def __init__(self) -> None:
        self._end = time.monotonic() + _PAGE_SECONDS

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() > self._end


class _Trial(NamedTuple):
    obstacles: tuple[Obstacle, ...] = ()
    untried: str | None = None


class Rehearser:
    """Tries a report's SQL as the caller, once for each state of the report, its tables and the caller's rights."""

    def __init__(self, gate: Gate, audit: Audit, sign_offs: SignOffs) -> None:
        self._gate, self._audit, self._sign_offs = gate, audit, sign_offs
        self._trials: OrderedDict[str, _Trial] = OrderedDict()
        self._lock = threading.Lock()

    def answer(self, reading: Reading, question: AskGate) -> GateAnswer:
        """The gate's answer, with a rehearsal if one is asked for."""
        gate, name = self._gate, question.report
        answer = gate.answer(reading, question)
        answer = answer.model_copy(update={"waivers": tuple(waiver_for(reading.access, at) for at in answer.waivers)})
        if not (question.rehearse and answer.open and name and (report := gate.project.reports.get(name))):
            return answer
        decision = gate.decide_for_display(reading, name, report, gate.values(report, question.parameters))
        rehearsal = self.rehearse(reading, name, report, question.parameters, decision)
        return answer.model_copy(update={"rehearsal": rehearsal})

    def rehearse(
        self,
        reading: Reading,
        name: str,
        report: Report,
        given: Mapping[str, Any],
        decision: Decision,
        stopwatch: Stopwatch | None = None,
    ) -> Rehearsal:
        values = self._gate.values(report, given)
        missing = tuple(key for key in report.parameters if key not in values)
        issuer = _issuer(reading, report, values, decision)
        obstacles = [issuer] if isinstance(issuer, Obstacle) else []
        for role in (role for role in dict.fromkeys(report.approvers) if not reading.access.holders_of([role])):
            cause = f"Nobody has the role {role}, which must approve it"
            obstacles.append(Obstacle(cause=cause, next_step=_GIVE_ROLE.format("approvers")))
        trial = _Trial() if decision.problems else self._kept_trial(reading, report, values, decision, stopwatch)
        words = ["karhutla-dq", "report", "run", name]
        for key, value in {**given, **{key: report.parameters[key].type.upper() for key in missing}}.items():
            words += ["--param", f"{key}={value}"]
        if isinstance(issuer, str):
            words += ["--reason", "TEXT"] * (not missing and self._restates(name, report, values, issuer))
            if issuer.startswith("local:") and issuer != _DEFAULT_ISSUER:
                words += ["--as", issuer.removeprefix("local:")]
        return Rehearsal(
            obstacles=(*obstacles, *trial.obstacles),
            untried=trial.untried,
            missing_parameters=missing,
            command=shlex.join(words),
        )

    def _restates(self, name: str, report: Report, values: dict[str, Any], issuer: str) -> bool:
        """True if an approved run has these parameters, so that another needs a reason."""
        manifest = {"name": name, "parameters": as_recorded(values), "row_filters": [], "run_by": issuer}
        with suppress(Refused):
            self._sign_offs.terms(manifest, report, None)
            return False
        return True

    def _kept_trial(
        self, reading: Reading, report: Report, values: dict[str, Any], decision: Decision, stopwatch: Stopwatch | None
    ) -> _Trial:
        read = reading.reach(*report.queries)
        if not all(reading.catalogs.exists(table.key[0]) for table in (*read.tables, *read.views)):
            return _Trial(untried="It reads tables outside the warehouse, so its SQL is tried only when it is issued")
        access = reading.access
        key = digest_of(list(map(repr, (report, values, decision.snapshots, decision.views, access.digest))))
        with self._lock:
            if key in self._trials:
                return self._trials[key]
        if stopwatch and stopwatch.has_run_out:
            return _Trial(untried="There was no time yet to try its SQL. Load this page again")
        try:
            trial = self._trial(reading, report, values)
        except Refused as refusal:
            reading.check_interrupt()
            reading.begin_again()
            return _Trial(untried=f"Its SQL could not be tried: {refusal.public.rstrip('.')}")
        asserts = [check.sql for check in report.asserts]
        if not (asserts and (read.system_tables or any(map(is_volatile, [*asserts, *read.views.values()])))):
            with self._lock:
                self._trials[key] = trial
                if len(self._trials) > _KEPT_TRIALS:
                    self._trials.popitem(last=False)
        return trial

    def _trial(self, reading: Reading, report: Report, values: dict[str, Any]) -> _Trial:
        """Raises only if the warehouse is in trouble. An assert that needs a missing parameter is left out."""
        access = reading.access
        used = {sql: read_select({}, sql).parameters for sql in report.queries}
        if cause := report.misused_parameter(chain(*used.values())):
            return _Trial((Obstacle(cause=cause[0].upper() + cause[1:].rstrip("."), next_step=_MEND),))
        if any(mask_problems(reading, access, "", report, values)):
            return _Trial(untried="It uses columns that are masked for you, so its SQL was not tried")
        known = {key: values.get(key, each.example) for key, each in report.parameters.items()}
        parameters = {sql: pa.table({key: [known[fold(key)]] for key in keys}) for sql, keys in used.items()}
        if obstacle := _plan(reading, report, parameters):
            return _Trial((obstacle,))
        checks = [check for check in report.asserts if all(fold(key) in values for key in used[check.sql])]
        tables = reading.reach(*(check.sql for check in checks)).tables
        is_filtered = report.allow_row_filters or any(map(access.row_filtered, tables))
        if checks and is_filtered and access.roles.isdisjoint(report.roles):
            return _Trial(untried="Its issuer may see other rows than you, so its asserts were not tried")
        if checks:
            self._audit.add("read", access.caller, tables)
        found = (_untrue(reading, check.name, check.sql, parameters[check.sql]) for check in checks)
        return _Trial(tuple(filter(None, found)))


def _issuer(reading: Reading, report: Report, values: Mapping[str, Any], decision: Decision) -> str | Obstacle:
    """The identity of someone who may issue it, or why nobody may. It is empty for someone known only by a claim."""
    roles = " or ".join(report.roles)
    if not (holders := list(_holders(reading.access, report))):
        return Obstacle(cause=f"Nobody has the role {roles}, which issues it", next_step=_GIVE_ROLE.format("roles"))
    read = reading.reach(*report.queries).tables
    if not (holders := [each for each in holders if all(map(each.may_read, read))]):
        cause = f"Nobody with the role {roles} may read all its tables"
        return Obstacle(cause=cause, next_step="Grant that in config/policy.yaml.")
    involved = {ground.verdict.run_by for ground in decision.grounds} | {each.approved_by for each in decision.waivers}
    if not (holders := [each for each in holders if each.caller.identity not in involved]):
        cause = f"Everyone with the role {roles} has validated or waived one of its tables"
        return Obstacle(cause=cause, next_step="Give someone else that role in config/policy.yaml.")
    # If all have a mask or a filter that matters, the gate says so.
    unlimited = (
        each for each in holders if len(holders) > 1 and not limits_of_issuer(reading, each, "", report, values)
    )
    return next(unlimited, holders[0]).caller.identity


def _holders(access: Access, report: Report) -> Iterator[Access]:
    """Those with one of the report's roles: the caller first, then local users, then those known by a claim."""
    project = access.project
    users = (Access(project, Caller(f"local:{user}")) for user in local_users(project))
    yield from (each for each in (access, *users) if not each.roles.isdisjoint(report.roles))
    by_claim = [frozenset(subject.roles) for subject in access.policy.subjects if subject.match.claim]
    if any(not roles.isdisjoint(report.roles) for roles in by_claim):
        yield Access(project, Caller(""), frozenset().union(*by_claim))  # One token may match them all.


def _plan(reading: Reading, report: Report, parameters: Mapping[str, pa.Table]) -> Obstacle | None:
    """Plans each query, and holds the columns that it would give against the report's keys. It reads no row."""
    try:
        schemas = {sql: reading.describe(sql, given)[0] for sql, given in parameters.items()}
        results = [schemas[sql] for sql in (report.sql, *report.sheets.values())]
        for schema in results:
            require_distinct_columns(schema)
        require_key(report, results[0])
        require_formatted_columns(report.formats, [name for schema in results for name in schema.names])
        for sql, given in parameters.items():
            require_no_rounding(reading, sql, given)
    except Refused as refusal:
        return Obstacle(cause=_mistake(reading, refusal, refusal.reason), next_step=_MEND)
    except (ConfigError, DataError) as error:
        return Obstacle(cause=str(error).rstrip("."), next_step=_MEND)
    return None


def _untrue(reading: Reading, name: str, sql: str, parameters: pa.Table) -> Obstacle | None:
    try:
        untrue = why_untrue(reading.query(sql, parameters).reader)
        why = untrue.cause if untrue else None
    except Refused as refusal:
        words = "a value that `report run` shows" if refusal.may_quote_row else refusal.reason
        why = f"fails with {_mistake(reading, refusal, words).partition('. ')[0]}"  # DuckDB's first sentence
    step = "Mend the data, or the assert in config/reports.yaml."
    return Obstacle(cause=f"The assert {name!r} {why}", next_step=step) if why else None


def _mistake(reading: Reading, refusal: Refused, words: str) -> str:
    """The first paragraph of the words, if the refusal is the SQL's own fault. Any other is raised again."""
    if refusal.status not in (Status.INVALID_ARGUMENT, Status.NOT_FOUND):
        raise refusal
    reading.begin_again()
    return " ".join(words.partition("\n\n")[0].split()).rstrip(".")
