"""Decides each report's state: who may approve or reject a draft, and which earlier report a new one supersedes."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.approvals import SignOff, adds_approval, awaited_roles, file_names, state_of
from karhutla_dq.protocol.evidence import MANIFEST, location, period_of
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.protocol.release import (
    ApproveReport,
    ListWaitingDrafts,
    RejectReport,
    SignedOff,
    WaitingDraft,
    WaitingDrafts,
)
from karhutla_dq.protocol.reports import ListedReport, ListReports, ReportList
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq.warehouse.core.ledger.releases import SIGN_OFFS, Record, add_record, records_of
from karhutla_dq.warehouse.core.reports.fetch import newest, require_report
from karhutla_dq.warehouse.core.reports.register import Filed, Register, Release, subject


class SignOffs:
    def __init__(self, project: Project, archive: Archive, audit: Audit, ledger: Ledger) -> None:
        self._project, self._archive, self._audit = project, archive, audit
        self._waivers = ledger.waivers
        self._index = ledger.indexes[SIGN_OFFS]
        self._locks: dict[str, threading.Lock] = {}
        self.register = Register(archive, audit, project.state)
        self.on_release: Callable[[], None] = lambda: None

    def of(self, place: str) -> list[SignOff]:
        return [SignOff.model_validate_json(each.facts) for each in records_of(self._index, place)]

    def files(self, place: str) -> dict[str, bytes]:
        """A report's sign-offs, as the files that go with its folder."""
        return {
            name: (text or "").encode()
            for number, record in enumerate(records_of(self._index, place), 1)
            for name, text in zip(file_names(number), record, strict=True)
        }

    def standing(self, name: str | None = None) -> dict[str, Filed]:
        """Each report with its state now, by its location, oldest first."""
        filed, found = self.register.reports(name), {}
        reports: Mapping[str, Report] = {}
        with suppress(ConfigError):  # What was issued can be listed while reports.yaml is broken.
            reports = self._project.reports
        newer: dict[tuple[str, str], str] = {}
        restated: dict[str | None, str] = {}
        for each in reversed(filed):
            sign_offs = self.of(each.location) if each.approvers else []
            state = state_of(each, sign_offs)
            key = each.name, subject(each.parameters, each.row_filters, each.run_by, _decimals(reports.get(each.name)))
            now: Json = {"state": state, "awaiting": (), "superseded_by": restated.get(each.report_id)}
            if state == "draft" and key in newer:
                now |= {"state": "replaced", "superseded_by": newer[key]}
            elif state == "draft":
                now["awaiting"] = awaited_roles(each, sign_offs)
            elif state == "released":
                restated[each.supersedes] = each.report_id
            newer.setdefault(key, each.report_id)
            found[each.location] = each.model_copy(update=now)
        return dict(reversed(found.items()))

    def find(self, name: str, place: str) -> Filed:
        """A report that the archive is known to hold, with its state now."""
        if place not in (found := self.standing(name)):  # It was put back since the start.
            self.register.reload()
            found = self.standing(name)
        return found[place]

    def current(self, about: ListedReport) -> ListedReport:
        """The same report, with its state now."""
        return listed(self.standing(about.name).get(about.location, about))

    def list_reports(self, reading: Reading, request: ListReports) -> ReportList:
        found = newest(self._archive, self._audit, reading.access, request.name, request.limit)
        now = self.standing(request.name)
        return ReportList(
            reports=[listed(now.get(each.location, each)) if isinstance(each, ListedReport) else each for each in found]
        )

    def terms(self, manifest: Json, report: Report, reason: str | None) -> Json:
        """The manifest's keys on its release. Refuses to restate an approved report without a reason."""
        earlier = self._superseded(manifest, report)
        if earlier and earlier.approvers and not reason:
            raise Refused(
                Status.FAILED_PRECONDITION,
                f"Report {earlier.name!r} was approved for {earlier.period}, as {earlier.report_id}. "
                "To restate it, say why: give `karhutla-dq report run` a --reason.",
            )
        with self._index.current():
            position = self._index.head.position
        return {
            "approvers": list(report.approvers),
            "sign_offs_before": position,
            "supersedes": earlier and earlier.report_id,
            "reason": reason,
            "key_columns": list(report.key),
            "formats": dict(report.formats),
            "deliver": list(dict.fromkeys(target.label for target in report.deliver)),
        }

    @contextmanager
    def filing(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Holds off the other issues and sign-offs of this report. Call what it gives with the stored manifest."""
        with self._locks.setdefault(name, threading.Lock()):
            try:
                yield self.register.add
            except BaseException:
                self.register.reload()  # A write that fails may have landed all the same.
                raise
        self.on_release()

    def approve(self, reading: Reading, request: ApproveReport) -> SignedOff:
        return self._sign(reading, request, "approved", None)

    def reject(self, reading: Reading, request: RejectReport) -> SignedOff:
        return self._sign(reading, request, "rejected", request.reason)

    def waiting(self, reading: Reading, _: ListWaitingDrafts) -> WaitingDrafts:
        drafts = (each for each in self.standing().values() if each.state == "draft")
        return WaitingDrafts(
            drafts=[
                WaitingDraft(report=listed(each), sign_offs=self.of(each.location), moved=self.moved(reading, each))
                for each in drafts
                if self.objection(reading.access, each, "approved") is None
            ]
        )

    def releases(self, name: str | None = None) -> dict[str, Release]:
        """Each released report of a period, by its location, oldest first."""
        found, reports = {}, self._project.reports
        for place, each in self.standing(name).items():
            if each.state == "released" and each.period:
                about = subject(each.parameters, each.row_filters, each.run_by, _decimals(reports.get(each.name)))
                found[place] = Release.model_validate(dict(each) | {"subject": about})
        return found

    def _superseded(self, manifest: Json, report: Report) -> Release | None:
        if not period_of(manifest):
            return None
        asked = manifest["name"], _subject_of(manifest, report)
        earlier = [*self.register.pruned_releases, *self.releases(manifest["name"]).values()]
        return next((each for each in reversed(earlier) if (each.name, each.subject) == asked), None)

    def in_force(self, manifest: Json, report: Report) -> Filed | None:
        """The approved run for the same parameters, or a draft that waits on the terms that this one would have."""
        found = self._latest(manifest, report)
        if found and found.state == "draft":
            now, then = ({each["waiver_id"] for each in one["waivers"]} for one in (manifest, self._manifest(found)))
            targets = {target.label for target in report.deliver}
            return found if (found.approvers, set(found.deliver), then) == (report.approvers, targets, now) else None
        return found if found and found.approvers else None

    def _latest(self, manifest: Json, report: Report) -> Filed | None:
        asked, decimals, states = _subject_of(manifest, report), _decimals(report), ("released", "draft")
        for each in reversed(self.standing(manifest["name"]).values()):
            if each.state in states and subject(each.parameters, each.row_filters, each.run_by, decimals) == asked:
                return each
        return None

    def _sign(
        self,
        reading: Reading,
        request: ApproveReport | RejectReport,
        decision: Literal["approved", "rejected"],
        reason: str | None,
    ) -> SignedOff:
        access, place = reading.access, location(request.name, request.report_id)
        about = require_report(self._archive, self._audit, access, place, "approve or reject").about
        moved = self.moved(reading, about)
        with self._locks.setdefault(request.name, threading.Lock()):
            if objection := self.objection(access, self.find(request.name, place), decision):
                raise objection
            if (
                isinstance(request, ApproveReport)
                and request.moved is not None
                and not set(moved) <= set(request.moved)
            ):
                unseen = ", ".join(each for each in moved if each not in request.moved)
                raise _not_now(f"More has moved since you read this draft: {unseen}. Nothing was signed: read it again")
            sign_off = SignOff(
                sign_off=1,
                decision=decision,
                **about.model_dump(include={"name", "report_id", "manifest_sha256"}),
                by=access.caller.identity,
                roles=tuple(sorted(access.roles.intersection(about.approvers))),
                at=datetime.now(UTC),
                reason=reason,
                moved=moved,
            )
            text = json.dumps(sign_off.model_dump(mode="json"))
            record = Record(text, Keys(self._project.state).signer().sign(text.encode()).decode())
            add_record(self._index, place, sign_off.at, f"report_{decision}", sign_off.by, record)
        self.on_release()
        return SignedOff(sign_off=sign_off, report=self.current(about))

    def objection(self, access: Access, draft: Filed, decision: str) -> Refused | None:
        """Why the caller cannot sign this report off now."""
        who, which, earlier = access.caller.identity, f"{draft.name} {draft.report_id}", self.of(draft.location)
        roles = access.roles.intersection(draft.approvers)
        if not draft.approvers:
            return _not_now(f"{which} has no approvers. It was released when it was issued")
        if who == draft.run_by:
            return Refused(Status.PERMISSION_DENIED, f"{who} issued {which}, so someone else must sign it off")
        if not roles:
            needed = ", ".join(dict.fromkeys(draft.approvers))
            return Refused(Status.PERMISSION_DENIED, f"{which} needs the roles {needed}, and {who} has none of them")
        if draft.state == "rejected":
            return _not_now(f"{which} was rejected by {earlier[-1].by}. Issue a new draft")
        if draft.state == "released":
            return _not_now(f"{which} is already approved and released. To correct it, issue it again with --reason")
        if draft.state == "replaced":
            return _not_now(f"{which} has a newer draft for the same parameters: {draft.superseded_by}")
        if any(each.by == who for each in earlier):
            return _not_now(f"{who} has already approved {which}. It waits for another person: {_roles(draft)}")
        with self._index.current():
            if self._index.damaged_to > draft.sign_offs_before:  # What is lost may have been its rejection.
                cause = f"A sign-off made since {which} was issued is missing from the archive, or altered"
                return _not_now(f"{cause}. Run `karhutla-dq archive verify`, and issue a new draft")
        if decision == "approved" and (withdrawn := self._withdrawn_waiver(draft)):
            return _not_now(f"{which} rests on {withdrawn}, so it cannot be approved. Issue a new draft")
        if decision == "approved" and not adds_approval(draft, earlier, roles):
            return _not_now(f"{which} is already approved for {', '.join(sorted(roles))}. It needs {_roles(draft)}")
        return None

    def moved(self, reading: Reading, about: ListedReport) -> tuple[str, ...]:
        """The tables and views that are no longer as they were when the report was issued, and its ended waivers."""
        manifest = self._manifest(about)
        seen = {each["table"]: each["snapshot_id"] for each in manifest.get("chain", ()) if each["current"]}
        checks = (
            (reading.snapshot_id, manifest.get("snapshots", {}) | seen),
            (reading.definition, manifest.get("views", {})),
        )
        moved = sorted(name for ask, then in checks for name in then if _differs(ask, name, then[name]))
        return (*moved, *(name for name, _ in self._ended_waivers(manifest)))

    def _manifest(self, about: ListedReport) -> Json:
        return dict(json.loads(self._archive.read(about.location + MANIFEST) or b"{}"))

    def _ended_waivers(self, manifest: Json) -> Iterator[tuple[str, str]]:
        """Names each of a report's waivers that is no longer in force, with how it ended."""
        for waiver in manifest.get("waivers", ()):
            record = self._waivers.find(waiver["waiver_id"])
            if ended := record.ended(datetime.now(UTC)) if record else "void":
                yield f"waiver {waiver['waiver_id']} of {waiver['table']} ({ended})", ended

    def _withdrawn_waiver(self, draft: Filed) -> str | None:
        return next((name for name, how in self._ended_waivers(self._manifest(draft)) if how != "lapsed"), None)


def _differs(ask: Callable[[TableName], str | None], table: str, then: str | None) -> bool:
    try:
        return ask(TableName.parse(table)) != then
    except Refused as refusal:
        if refusal.status == Status.CANCELLED:
            raise
        return True  # Its engine is down, so nobody can say that it is unchanged.


def _subject_of(manifest: Json, report: Report) -> str:
    return subject(manifest["parameters"], manifest["row_filters"], manifest["run_by"], _decimals(report))


def _decimals(report: Report | None) -> set[str]:
    return {name for name, each in report.parameters.items() if each.type == "decimal"} if report else set()


def listed(report: ListedReport) -> ListedReport:
    """The report without the fields that only the register has."""
    return ListedReport.model_validate(dict(report))


def _roles(draft: ListedReport) -> str:
    return ", ".join(draft.awaiting)


def _not_now(reason: str) -> Refused:
    return Refused(Status.FAILED_PRECONDITION, reason)
