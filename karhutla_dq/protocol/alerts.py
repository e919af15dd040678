"""An alert, as its sender queues it and the warehouse records it."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BeforeValidator, Field

from karhutla_dq.config_files import Table
from karhutla_dq.rules.rule import Severity
from karhutla_dq.strict import Strict

# A file's name need not be Unicode, and one line that cannot be stored would hold up every later alert.
_Text = Annotated[str, BeforeValidator(lambda text: str(text)[:2000].encode(errors="replace").decode())]


class Finding(Strict):
    """One line of an alert."""

    state: Literal["failed", "still_failing", "waived", "lapsing", "waiting", "recovered"] = "failed"
    table_name: Table | None = None
    subject: _Text
    """A rule's name, or what could not run."""
    batch: str | None = None
    severity: Severity = "critical"
    summary: _Text = ""
    observed: str | None = None
    """The summary with an observed value, for the message alone: who may see one changes, and the record cannot."""
    incidents: tuple[str, ...] = ()
    """The ids of the alerts that told of it as new, for a channel that keeps incidents. They are not recorded."""
    awaiting: tuple[str, ...] = ()
    """For a draft, the roles that can approve it, which choose its channels. They are not recorded."""


class Alert(Strict):
    """One message to one channel."""

    alert_id: str
    raised_at: AwareDatetime
    channel: str
    checkpoint: str | None
    run_id: str | None
    link: str | None
    findings: tuple[Finding, ...] = Field(min_length=1)
    delivered_at: AwareDatetime | None = None
    attempts: int = Field(default=0, ge=0, lt=2**63)
    incidents_sent: tuple[str, ...] = ()
    """How far earlier attempts came, with a channel that takes one request for each incident. It is not recorded."""

    def on_record(self) -> dict[str, Any]:
        left_out: Any = {"incidents_sent": True, "findings": {"__all__": {"observed", "incidents", "awaiting"}}}
        return self.model_dump(mode="json", exclude=left_out)
