"""Works out which deliveries are owed, makes them, and records each.

There is no queue to lose. A delivery is owed while a released report's manifest names its target, config/reports.yaml
still has that target, and the ledger has no record of it. That of a superseded report is recorded as withheld.
"""

import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from karhutla_dq.disk import make_folder
from karhutla_dq.errors import KarhutlaError, Refused, Status, log_fault
from karhutla_dq.project.delivery import Target
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.evidence import location, verify_report
from karhutla_dq.protocol.keys import Keys, Owner
from karhutla_dq.protocol.release import (
    Deliveries,
    DeliverReports,
    Delivery,
    ListDeliveries,
    ListUnreleased,
    UnapprovedDraft,
    Unreleased,
)
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.releases import DELIVERIES, Record, add_record, records_of
from karhutla_dq.warehouse.core.reports.fetch import copy_out, may_have, require_report
from karhutla_dq.warehouse.core.reports.register import Filed
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs
from karhutla_dq.warehouse.delivery.sending import Undelivered, send

log = logging.getLogger("karhutla_dq.delivery")

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 2, 600
_CLOSING_SECONDS = 15


class _Owed(NamedTuple):
    report: Filed
    target: Target

    @property
    def key(self) -> tuple[str, str]:
        return self.report.location, self.target.label


class _Failing(NamedTuple):
    failures: int = 0
    trouble: str | None = None
    retry_at: float = 0


class Deliverer:
    def __init__(self, project: Project, archive: Archive, audit: Audit, ledger: Ledger, sign_offs: SignOffs) -> None:
        self._project, self._archive, self._audit, self._sign_offs = project, archive, audit, sign_offs
        self._index = ledger.indexes[DELIVERIES]
        self._scratch = project.state / "outgoing"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._failing: dict[tuple[str, str], _Failing] = {}
        self._sending: dict[tuple[str, str], threading.Lock] = {}
        self._due, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_delivering, name="delivery", daemon=True)
        sign_offs.on_release = self._due.set

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """A delivery that takes longer is made again after the next start."""
        self._closed = True
        self._due.set()
        self._thread.join(_CLOSING_SECONDS)

    def deliveries(self, access: Access, request: ListDeliveries) -> Deliveries:
        every = self._states(self._chosen(access, request), with_done=True).deliveries
        return Deliveries(deliveries=[each for each in every if request.report_id or not each.delivered_at])

    def deliver(self, access: Access, request: DeliverReports) -> Deliveries:
        if request.added and not request.report_id:
            raise Refused(Status.FAILED_PRECONDITION, "Give the report's name and id to send it to added targets")
        reports = self._chosen(access, request)
        if request.report_id and reports[0].state != "released":
            reason = f"{reports[0].name} {request.report_id} is not released ({reports[0].state}), so it goes nowhere"
            raise Refused(Status.FAILED_PRECONDITION, reason)
        owed = [each for report in reports for each in self._owed(report, added=request.added)]
        for each in owed:
            self._attempt(each, access.caller.identity if request.added else None)
        self._due.set()  # The time of the next attempt has changed.
        if request.report_id:
            return self._states(reports, with_done=True, added=request.added)
        return Deliveries(deliveries=[self._state(each) for each in owed])

    def unreleased(self, _: Access, __: ListUnreleased) -> Unreleased:
        reports = list(self._sign_offs.standing().values())
        return Unreleased(
            drafts=[UnapprovedDraft.model_validate(dict(each)) for each in reports if each.state == "draft"],
            deliveries=self._states(reports, with_done=False).deliveries,
        )

    def _chosen(self, access: Access, request: ListDeliveries | DeliverReports) -> list[Filed]:
        if request.report_id is None:
            return [each for each in self._sign_offs.standing(request.name).values() if may_have(access, each)]
        if request.name is None:
            raise Refused(Status.FAILED_PRECONDITION, "Give the report's name with its id")
        place = location(request.name, request.report_id)
        require_report(self._archive, self._audit, access, place, "deliver")
        return [self._sign_offs.find(request.name, place)]

    def _done(self, report: Filed) -> dict[str, Delivery]:
        done = (Delivery.model_validate_json(each.facts) for each in records_of(self._index, report.location))
        return {each.target: each for each in done}

    def _owed(self, report: Filed, added: bool = False) -> Iterator[_Owed]:
        if report.state == "released" and (added or report.deliver):
            done = self._done(report)
            if added or not done.keys() >= set(report.deliver):
                config = self._project.reports.get(report.name)
                for target in {each.label: each for each in (config.deliver if config else ())}.values():
                    if target.label not in done and (added or target.label in report.deliver):
                        yield _Owed(report, target)

    def _states(self, reports: list[Filed], *, with_done: bool, added: bool = False) -> Deliveries:
        owed = [self._state(each) for report in reports for each in self._owed(report, added)]
        done = [each for report in reports for each in self._done(report).values()] if with_done else []
        # One that is made between the two looks is in both.
        return Deliveries(deliveries=list({(each.report_id, each.target): each for each in owed + done}.values()))

    def _state(self, owed: _Owed) -> Delivery:
        failures, trouble, _ = self._failing.get(owed.key, _Failing())
        return self._done(owed.report).get(owed.target.label) or Delivery(
            name=owed.report.name,
            report_id=owed.report.report_id,
            target=owed.target.label,
            failures=failures,
            trouble=trouble,
            superseded_by=owed.report.superseded_by,
        )

    def _keep_delivering(self) -> None:
        while not self._closed:
            self._due.clear()
            try:
                wait = self._deliver_due()
            except KarhutlaError:  # The archive or a config file cannot be read, which every call reports.
                wait = 10 * _FIRST_WAIT_SECONDS
            except Exception as error:
                log_fault("looking for deliveries", error)
                wait = _LONGEST_WAIT_SECONDS
            if not self._closed:
                self._due.wait(wait)

    def _deliver_due(self) -> float:
        """Gives the seconds until the next attempt."""
        names = [name for name, report in self._project.reports.items() if report.deliver]
        reports = (each for name in names for each in self._sign_offs.standing(name).values())
        owed = [each for report in reports for each in self._owed(report)]
        # First attempts come first, so that a target that is down does not hold up the others.
        for each in sorted(owed, key=lambda each: each.key in self._failing):
            is_due = self._failing.get(each.key, _Failing()).retry_at <= time.monotonic()
            if not self._closed and (is_due or each.report.superseded_by):
                self._attempt(each, None)
        retries = (failing.retry_at - time.monotonic() for each in owed if (failing := self._failing.get(each.key)))
        return max(min(retries, default=_LONGEST_WAIT_SECONDS), 0)

    def _attempt(self, owed: _Owed, identity: str | None) -> None:
        """`identity` is that of whoever chose the target, if the manifest did not."""
        report = owed.report
        # A report's runs take turns, so that a restatement cannot overtake a run that is being sent.
        with self._sending.setdefault((report.name, owed.target.label), threading.Lock()):
            if owed.target.label in self._done(report):
                return
            state = self._state(owed)
            try:
                if not (restatement := self._sign_offs.find(report.name, report.location).superseded_by):
                    self._send(owed)
                now, event = datetime.now(UTC), "delivery_withheld" if restatement else "report_delivered"
                outcome = {"superseded_by": restatement} if restatement else {"delivered_at": now}
                facts = state.model_copy(update={"trouble": None, **outcome}).model_dump_json(exclude_none=True)
                add_record(self._index, report.location, now, event, identity, Record(facts))
            except Exception as error:
                self._failed(owed, state, _trouble(error))
            else:
                self._failing.pop(owed.key, None)

    def _failed(self, owed: _Owed, state: Delivery, trouble: str) -> None:
        wait = min(_FIRST_WAIT_SECONDS * 2 ** min(state.failures, 20), _LONGEST_WAIT_SECONDS)
        self._failing[owed.key] = _Failing(state.failures + 1, trouble, time.monotonic() + wait)
        if trouble != state.trouble:
            log.warning("%s %s waits for %s: %s", state.name, state.report_id, state.target, trouble)
            facts = state.model_dump(include={"name", "report_id", "target"}) | {"trouble": trouble}
            self._audit.add("delivery_failed", None, facts=facts)

    def _send(self, owed: _Owed) -> None:
        """What is sent is first checked as its recipient would check it, so a draft or a damaged file never leaves."""
        report, keys = owed.report, Keys(self._project.state).trusted()
        make_folder(self._scratch)
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            folder = Path(scratch, f"{report.name}-{report.report_id}")
            copy_out(self._archive, keys, report.location, self._sign_offs.files(report.location), folder)
            found = verify_report(folder, keys, Owner.of(self._project))
            if not found.valid:
                raise Undelivered(f"The report does not verify: {'; '.join(found.problems) or found.state}")
            title = " ".join(filter(None, ["Report", report.name, report.period, report.supersedes and "(restated)"]))
            lines = [f"Report {report.name}, id {report.report_id}, issued by {report.run_by}."]
            lines += [f"Approved by {each.by} ({', '.join(each.roles)})." for each in found.sign_offs]
            lines += [f"It supersedes {report.supersedes}."] if report.supersedes else []
            lines += ["To check it, unzip the evidence and run: karhutla-dq report verify DIR --key PUBLIC.pem"]
            send(folder, owed.target, self._project.root, title, "\n".join(lines))


def _trouble(error: Exception) -> str:
    """A library's own message may quote the target, and so its secret."""
    if isinstance(error, KarhutlaError):
        return error.reason if isinstance(error, Refused) else str(error)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return f"It failed with {type(error).__name__}"
