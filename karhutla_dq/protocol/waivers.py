"""Waivers: an approver's signed permission for one known fault to pass the gate."""

from datetime import date, datetime, timedelta
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, StringConstraints

from karhutla_dq.config_files import Table
from karhutla_dq.project.policy import APPROVER
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.strict import Strict

LONGEST_TERM = timedelta(days=90)
"""How far after today a waiver's last day may lie."""
NOTICE = timedelta(days=3)
"""How long before a waiver lapses it counts as lapsing."""
EDITED = "edited"
"""The word that names an edit in a request for a waiver."""

WaivedKind = Literal["rule", "edit", "day"]
WaiverState = Literal["in_use", "unused", "lapsed", "revoked", "void"]
"""An `unused` one is in force, and covers nothing now. A `void` one is older than some damage to the waivers' chain."""


def _date(written: object) -> date:
    try:
        return date.fromisoformat(str(written))
    except ValueError:
        raise ValueError("write a date, as in 2024-01-31") from None


def _reason(text: str) -> str:
    if not any(char.isalnum() for char in text):
        raise ValueError("say why, in words")
    return text


LastDay = Annotated[date, BeforeValidator(_date), PlainSerializer(date.isoformat, return_type=str)]
_Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000), AfterValidator(_reason)]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=2000)]


class Waivable(Reply):
    """One fault of one snapshot, and how far a waiver of it reaches."""

    table: Table
    kind: WaivedKind
    what: str
    """A rule's name, `edited`, or a day."""
    suite: str | None = None
    snapshot_id: str
    validation_id: str | None = None
    found: str
    """What the approver saw. Only a preview's may hold an observed value."""
    covers: str

    @property
    def subject(self) -> str:
        return {"rule": f"the rule {self.what}", "edit": "an edit", "day": f"the missing day {self.what}"}[self.kind]


class Waiver(Waivable):
    waiver_id: str
    reason: str
    until: LastDay | None = None
    """Its last day. Without one it lasts while the contents that were seen do."""
    lapses_at: datetime | None = None
    approved_by: str
    approved_at: datetime

    @property
    def term(self) -> str:
        return f"until {self.until}" if self.until else "while these contents last"

    @property
    def summary(self) -> str:
        """Who waived it, for how long and why. It ends with the approver's own text."""
        return f"Waived by {self.approved_by} {self.term} (waiver {self.waiver_id}): {self.reason}"


class WaiverPreview(Waivable):
    demand: str | None
    """For a rule, what it asks."""
    current: bool
    """False for an earlier snapshot, which a copy still holds."""
    latest_until: LastDay
    digest: str
    """It changes if anything that the waiver would cover does."""


class _OfFault(Strict):
    table: Table
    what: _Name
    suite: _Name | None = None
    """Needed only if several suites have a failing rule of that name."""
    snapshot_id: _Name | None = None
    """The start of an earlier snapshot's id. Needed only if copies hold several that have this fault."""


class PreviewWaiver(_OfFault, Action[WaiverPreview]):
    """Shows what a [waiver](waivers.md) of a failing rule, of `edited` or of a day would cover. It signs nothing."""

    action: ClassVar = "dq_waiver_preview"
    role: ClassVar = APPROVER
    needs: ClassVar = "read on every row"


class Waive(_OfFault, Action[Waiver]):
    """Signs a waiver, if it would still cover just what the preview of this `digest` showed."""

    action: ClassVar = "dq_waive"
    role: ClassVar = APPROVER
    needs: ClassVar = "read on every row"

    digest: _Name
    reason: _Reason
    until: LastDay | None = None


class OpenFault(WaiverPreview):
    reports: tuple[str, ...]
    """Those that it blocks, of the reports whose gate the caller may ask."""


class OpenFaults(Reply):
    faults: list[OpenFault]
    more: int
    """How many further faults were not looked at."""


class ListOpenFaults(Strict, Action[OpenFaults]):
    """Previews up to 50 faults that close a gate, and that the caller could waive: rules, then edits, then days."""

    action: ClassVar = "dq_waivable"
    role: ClassVar = APPROVER


class Covered(Reply):
    """The fault of the table as it is now that a waiver covers."""

    snapshot_id: str
    validation_id: str | None


class ListedWaiver(Waiver):
    state: WaiverState
    covering: Covered | None = None
    """None if it covers nothing, or only an earlier snapshot."""
    revoked_by: str | None = None
    revoked_at: datetime | None = None


class RevokeWaiver(Strict, Action[ListedWaiver]):
    """Ends a waiver at once. Reports that were signed under it stay valid."""

    action: ClassVar = "dq_waiver_revoke"
    role: ClassVar = APPROVER
    needs: ClassVar = "read"

    waiver_id: _Name


class Waivers(Reply):
    waivers: list[ListedWaiver]


class ListWaivers(Strict, Action[Waivers]):
    """Lists the waivers of the tables that the caller may read, newest first. An `auditor` gets all."""

    action: ClassVar = "dq_waivers"

    table: Table | None = None
    lapsing: bool = False
    """Only those in use that lapse within three days, and that no other waiver takes over from."""
