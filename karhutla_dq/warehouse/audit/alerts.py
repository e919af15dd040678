"""Alerts on the record. Each is an event of the audit trail, so it is signed, archived and backed up with the rest."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.warehouse.access import AUDITOR, RUNNER, Access
from karhutla_dq.warehouse.alert import Alert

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
            table = finding.table_name
            if table not in seen:
                seen[table] = access.sees_whole(table) if table else bool({RUNNER, AUDITOR} & access.roles)
            # An error's text can name files, columns and other tables.
            hidden = {} if seen[table] else {"summary": None}
            about = {"table_name": table and str(table), "recorded_by": identity}
            rows.append({**dict(alert), **dict(finding), **about, **hidden})
    return pa.Table.from_pylist(rows, _SCHEMA)
