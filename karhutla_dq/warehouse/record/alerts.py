"""Alerts on the record. Each is an event of the audit trail, so it is signed, archived and backed up with the rest."""

import json
from typing import Annotated, Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AwareDatetime, BeforeValidator, Field

from karhutla_dq.project.files import Table
from karhutla_dq.rules.rule import Severity
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record.ledger import sees_whole
from karhutla_dq.warehouse.record.payload import Count

EVENT = "alert"
_MOMENT = pa.timestamp("us", "UTC")
_SCHEMA = pa.schema(
    {
        "alert_id": pa.string(),
        "raised_at": _MOMENT,
        **dict.fromkeys(("channel", "checkpoint", "run_id", "link"), pa.string()),
        **dict.fromkeys(("state", "table_name", "subject", "batch", "severity", "summary"), pa.string()),
        "delivered_at": _MOMENT,
        "attempts": pa.int64(),
        "recorded_by": pa.string(),
    }
)
# A file's name need not be Unicode, and one line that cannot be stored would hold up every later alert.
_Text = Annotated[str, BeforeValidator(lambda text: str(text)[:2000].encode(errors="replace").decode())]


class Finding(Strict):
    """One line of an alert."""

    state: Literal["failed", "still_failing", "recovered"] = "failed"
    table_name: Table | None = None
    subject: _Text
    """A rule's name, or what could not run."""
    batch: str | None = None
    severity: Severity = "critical"
    summary: _Text = ""
    observed: str | None = None
    """The summary with an observed value, for the message alone: who may see one changes, and the record cannot."""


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
    attempts: Count = 0

    def on_record(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"findings": {"__all__": {"observed"}}})


def alert_rows(events: pa.Table, access: Access) -> pa.Table:
    """A row for each finding, as its alert was last recorded."""
    recorded = events.select(["identity", "facts"]).filter(pc.equal(events["event"], EVENT)).to_pydict()
    latest: dict[tuple[str, str], dict[str, Any]] = {}
    for identity, facts in zip(recorded["identity"], map(json.loads, recorded["facts"]), strict=True):
        latest[identity, facts["alert_id"]] = facts
    rows, seen = [], {}
    for (identity, _), facts in latest.items():
        alert = Alert.model_validate(facts)
        for finding in alert.findings:
            table = str(finding.table_name) if finding.table_name else None
            if table not in seen:
                seen[table] = sees_whole(access, table) if table else bool({"dq_runner", "auditor"} & {*access.roles})
            # An error's text can name files, columns and other tables.
            hidden = {} if seen[table] else {"summary": None}
            rows.append({**dict(alert), **dict(finding), "table_name": table, "recorded_by": identity, **hidden})
    return pa.Table.from_pylist(rows, _SCHEMA)
