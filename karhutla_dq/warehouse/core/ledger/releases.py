"""The ledger's records of sign-offs and deliveries. Each is its own audit event, so a crash cannot part the two."""

import secrets
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa

from karhutla_dq.warehouse.core.archive.chain import Sealed
from karhutla_dq.warehouse.core.archive.index import Index, Summary
from karhutla_dq.warehouse.core.ledger.records import RecordType

_SCHEMA = pa.schema(
    {
        "record_id": pa.string(),
        "location": pa.string(),
        "occurred_at": pa.timestamp("us", "UTC"),
        **dict.fromkeys(("event", "identity", "facts", "signature"), pa.string()),
    }
)


class Record(NamedTuple):
    facts: str
    """JSON."""
    signature: str | None = None
    """Of `facts` alone, for a record that travels with its report."""


def _absorb(summary: Summary, sealed: Sealed) -> pa.Table:
    for row in sealed.rows.select(["location", "facts", "signature"]).to_pylist():
        summary.setdefault(row["location"], []).append([row["facts"], row["signature"]])
    return sealed.rows.cast(_SCHEMA)


SIGN_OFFS = RecordType("signoffs", _SCHEMA, _absorb, "record_id", about_reports=True)
DELIVERIES = RecordType("deliveries", _SCHEMA, _absorb, "record_id", about_reports=True)


def add_record(index: Index, location: str, at: datetime, event: str, identity: str | None, record: Record) -> None:
    row = dict(zip(_SCHEMA.names, (secrets.token_hex(16), location, at, event, identity, *record), strict=True))
    index.append(pa.Table.from_pylist([row], _SCHEMA))


def records_of(index: Index, location: str) -> list[Record]:
    """Those of one report, oldest first."""
    with index.current():
        return [Record(*each) for each in index.summary.get(location, ())]


def as_events(index: Index, schema: pa.Schema) -> pa.Table:
    """Every record, in the audit trail's `schema`."""
    rows = index.rows()
    columns = [rows[each.name] if each.name in _SCHEMA.names else pa.nulls(len(rows), each.type) for each in schema]
    return pa.table(columns, schema=schema)
