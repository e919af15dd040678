"""Waivers and their revocations as ledger records."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa
from pydantic import Field

from karhutla_dq.config_files import Table
from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol.actions import Reply, encode
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.warehouse.core.archive.chain import Link, Sealed
from karhutla_dq.warehouse.core.archive.index import Index, Summary
from karhutla_dq.warehouse.core.ledger.records import RecordType

_EVENTS = pa.schema(
    {
        "occurred_at": pa.timestamp("us", "UTC"),
        **dict.fromkeys(("event", "identity", "table_name", "status", "facts"), pa.string()),
    }
)
"""Each record is its own event of the audit trail, so it cannot be on one and not on the other."""
_STORED = pa.schema([*_EVENTS, *((name, pa.string()) for name in ("record_id", "waiver_id", "waiver", "terms"))])

Number = int | float


class Overshoot(Reply):
    """An observed value that lies beyond a bound."""

    side: Literal["below", "above"]
    observed: Number
    bound: Number
    moves: bool
    """True if each result brings its own bound, as a control's usual range does."""


class Terms(Reply):
    """The worst that a waiver covers. It may hold an observed value, so it never leaves the warehouse."""

    rule_digest: str | None = None
    most: dict[str, Number] = Field(default={})
    """The numbers of the rule's result that may not rise."""
    overshoot: Overshoot | None = None
    amount: str | None = None
    """For a quarantine's rate, the column whose share that was."""
    breaks_id: int | None = None
    """For a reconciliation, which groups broke and by how much."""
    snapshots: dict[Table, str | None] | None = None
    """Where worse cannot be measured: the snapshots of the table and of all that its critical rules read."""
    write_id: str | None = None
    """The last edit, or the load of the day that the table held."""
    series: int | None = None
    """For a day, the table's run of daily loads, which ends when it is emptied or replaced."""


@dataclass(frozen=True)
class WaiverRecord:
    waiver: Waiver
    terms: Terms
    link: Link
    void: bool = False
    """True if a later object of the chain is damaged, since that may have been its revocation."""
    revoked_by: str | None = None
    revoked_at: datetime | None = None

    def ended(self, now: datetime) -> Literal["revoked", "void", "lapsed"] | None:
        """None while it is in force."""
        if self.revoked_by or self.void:
            return "revoked" if self.revoked_by else "void"
        return "lapsed" if self.waiver.lapses_at and now >= self.waiver.lapses_at else None


class WaiverBook:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._read_at: tuple[Link, int] | None = None
        self._by_table: dict[TableName, list[WaiverRecord]] = {}

    def by_table(self) -> Mapping[TableName, Sequence[WaiverRecord]]:
        """Every waiver that was ever signed, newest first."""
        index = self._index
        with index.current():
            if self._read_at != (index.head, index.damaged_to):
                self._by_table = {}
                for record in reversed([_read(saved, index.damaged_to) for saved in index.summary.values()]):
                    self._by_table.setdefault(record.waiver.table, []).append(record)
                self._read_at = index.head, index.damaged_to
            return self._by_table

    def of(self, table: TableName) -> Sequence[WaiverRecord]:
        return self.by_table().get(table, ())

    def find(self, waiver_id: str) -> WaiverRecord | None:
        with self._index.current():
            saved = self._index.summary.get(waiver_id)
            return _read(saved, self._index.damaged_to) if saved else None

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Holds off other threads' waivers and revocations."""
        with self._index.current():
            yield

    def add(self, waiver: Waiver, terms: Terms) -> None:
        texts = {"waiver": encode(waiver).decode(), "terms": encode(terms).decode()}
        self._append("waived", waiver.waiver_id, waiver, waiver.approved_by, waiver.approved_at, texts)

    def revoke(self, waiver: Waiver, identity: str, now: datetime) -> None:
        self._append("waiver_revoked", secrets.token_hex(8), waiver, identity, now, {})

    def require_archived(self, waiver: Waiver) -> None:
        """Refuses unless the archive itself still holds the waiver, whatever the index says."""
        record = self.find(waiver.waiver_id)
        if record is None or self._index.chain.read(record.link) is None:
            reason = f"Waiver {waiver.waiver_id} is missing from the archive or altered"
            raise Refused(Status.FAILED_PRECONDITION, f"{reason}. Run `karhutla-dq archive verify`, and revoke it.")

    def events(self) -> pa.Table:
        """Its part of the audit trail."""
        return self._index.rows()

    def _append(
        self, event: str, record_id: str, waiver: Waiver, identity: str, now: datetime, texts: Mapping[str, str]
    ) -> None:
        facts = json.dumps(waiver.model_dump(include={"waiver_id", "kind", "what", "suite", "until"}))
        row = {"occurred_at": now, "event": event, "identity": identity, "table_name": str(waiver.table)}
        row |= {"facts": facts, "record_id": record_id, "waiver_id": waiver.waiver_id, **texts}
        self._index.append(pa.Table.from_pylist([row], _STORED))


def _absorb(summary: Summary, sealed: Sealed) -> pa.Table:
    for row in sealed.rows.to_pylist():
        if row["event"] == "waived":
            summary[row["waiver_id"]] = {"waiver": row["waiver"], "terms": row["terms"], "link": astuple(sealed.link)}
        elif row["waiver_id"] in summary:  # Otherwise its own object is damaged.
            summary[row["waiver_id"]] |= {"revoked_by": row["identity"], "revoked_at": row["occurred_at"].isoformat()}
    return sealed.rows.select(_EVENTS.names).cast(_EVENTS)


def _read(saved: Summary, damaged_to: int) -> WaiverRecord:
    waiver, terms, link = (
        Waiver(**json.loads(saved["waiver"])),
        Terms(**json.loads(saved["terms"])),
        Link(*saved["link"]),
    )
    revoked_at = datetime.fromisoformat(saved["revoked_at"]) if "revoked_at" in saved else None
    return WaiverRecord(waiver, terms, link, link.position <= damaged_to, saved.get("revoked_by"), revoked_at)


WAIVERS = RecordType("waivers", _EVENTS, _absorb, "record_id")
