"""Alerts on the record. Each is an event of the audit trail, so it is signed, archived and backed up with the rest."""

import json
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.project.policy import AUDITOR, RUNNER
from karhutla_dq.protocol.alerts import Alert
from karhutla_dq.protocol.limits import RECENT_LINES
from karhutla_dq.warehouse.core.access.grants import Access

Recorded = list[tuple[str, dict[str, Any]]]
"""Who recorded each alert, and what. One alert is recorded again at each attempt to deliver it."""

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


def recorded_in(events: pa.Table) -> Recorded:
    found = events.select(["identity", "facts"]).filter(pc.equal(events["event"], EVENT)).to_pydict()
    return list(zip(found["identity"], map(json.loads, found["facts"]), strict=True))


def keep_recent(earlier: Recorded, events: pa.Table) -> Recorded:
    """Of the earlier alerts and those in these events, enough to hold the last RECENT_LINES findings."""
    recorded = earlier + recorded_in(events)
    kept, lines = [], 0
    by_time = sorted(_as_last_recorded(recorded), key=lambda entry: datetime.fromisoformat(entry[1]["raised_at"]))
    for entry in reversed(by_time):
        if lines < RECENT_LINES:
            kept.append(entry)
            lines += len(entry[1]["findings"])
    return kept[::-1]


def _as_last_recorded(recorded: Recorded) -> Recorded:
    return list({(identity, facts["alert_id"]): (identity, facts) for identity, facts in recorded}.values())


def alert_rows(recorded: Recorded, access: Access) -> pa.Table:
    """A row for each finding, but for those on tables that the caller may not read. An auditor gets them all."""
    rows, seen = [], {}
    for identity, facts in _as_last_recorded(recorded):
        alert = Alert.model_validate(facts)
        for finding in alert.findings:
            table = finding.table_name
            if table and AUDITOR not in access.roles and not access.may_read(table):
                continue
            if table not in seen:
                seen[table] = access.sees_whole(table) if table else bool({RUNNER, AUDITOR} & access.roles)
            # An error's text can name files, columns and other tables.
            hidden = {} if seen[table] else {"summary": None}
            about = {"table_name": table and str(table), "recorded_by": identity}
            rows.append({**dict(alert), **dict(finding), **about, **hidden})
    return pa.Table.from_pylist(rows, _SCHEMA)
