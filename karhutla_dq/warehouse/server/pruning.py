"""Decides what `prune` may remove: what is old, and is not needed by anything that stays.

Everything has ids, and its text mentions the ids of what it rests on. What stays keeps whatever it mentions.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from karhutla_dq.disk import sha256
from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import fold
from karhutla_dq.protocol import evidence
from karhutla_dq.warehouse.core.archive import audit_trail
from karhutla_dq.warehouse.core.archive.chain import Chain, Link, Sealed
from karhutla_dq.warehouse.core.archive.store import Archive, issued_reports
from karhutla_dq.warehouse.core.catalog import origin_log, writelog
from karhutla_dq.warehouse.core.catalog.catalogs import Catalogs
from karhutla_dq.warehouse.core.catalog.origins import Series
from karhutla_dq.warehouse.core.ledger.records import RecordType
from karhutla_dq.warehouse.core.ledger.validations import VALIDATIONS
from karhutla_dq.warehouse.core.reports.fetch import in_issuing_order

_REPORT_ID = r"\d{8}T\d{12}Z-[0-9a-f]{8}"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(rf'{_REPORT_ID}|{_UUID}|[0-9a-f]{{64}}|(?<="series": \[)\d+')
"""The id of a report, a record, a snapshot or an object, or that of a series as `origin_log.stored` writes it."""


@dataclass(eq=False)
class Item:
    kind: Literal["report", "record", "audit batch", "origin"]
    name: str
    """A report's location, an object's key, or a series' id."""
    stays: bool
    ids: set[str]
    mentions: set[str] = field(default_factory=set)
    goes_with: set[str] = field(default_factory=set)
    """The ids of the reports that it tells of. It stays while any of them does."""
    sha256: str = ""
    keys: Collection[str] = ()
    """Its objects in the archive."""


def removable(items: list[Item], needed: Iterable[str]) -> list[Item]:
    """Those that need not stay, and that neither `needed` nor anything that stays leads to."""
    by_id, followers = defaultdict(list), defaultdict(list)
    for item in items:
        for each in item.ids:
            by_id[each].append(item)
        for each in item.goes_with:
            followers[each].append(item)
    kept, waiting = set(), [item for item in items if item.stays]
    waiting += (item for each in needed for item in by_id.pop(each, ()))
    while waiting:
        if (item := waiting.pop()) not in kept:
            kept.add(item)
            waiting += (other for each in item.mentions for other in by_id.pop(each, ()))
            waiting += (other for each in item.ids for other in followers.pop(each, ()))
    return [item for item in items if item not in kept]


def needed_by_tables(catalogs: Catalogs) -> Iterator[str]:
    """The snapshot id of each table as it is now, and the ids in its origin."""
    with catalogs.cursor() as cursor:
        for table in [table for catalog in catalogs.attached for table in writelog.logged(cursor, catalog)]:
            stored = writelog.load(cursor, table)
            yield from (stored.snapshot_id, str(stored.origin.series.id)) if stored.origin else ()


def origins(catalogs: Catalogs, cutoff: datetime) -> Iterator[Item]:
    with catalogs.cursor() as cursor:
        for catalog in catalogs.attached:
            for series, text in origin_log.all_series(cursor, catalog):
                yield Item("origin", str(series), Series(series).began_at >= cutoff, {str(series)}, _ids_in(text))


def reports(
    archive: Archive, issuers: Mapping[str, str], auto: Collection[str], gone: Collection[str], cutoff: datetime
) -> Iterator[Item]:
    """Each issuer's newest run of a report stays, and an `auto` report's other runs on the same snapshots."""
    files = issued_reports(archive)
    newest: dict[tuple[str, str], str] = {}
    for place in reversed(in_issuing_order(files.keys() - set(gone), issuers)):
        content = archive.read(place + evidence.MANIFEST) or b""
        about = evidence.summary(content)
        stays = (about.name, about.run_by) not in newest or about.issued_at >= cutoff
        is_of_newest_data = newest.setdefault((about.name, about.run_by), about.snapshot_id) == about.snapshot_id
        stays |= is_of_newest_data and about.name in auto  # or it would be issued again
        mentions = _ids_in((content + (archive.read(place + evidence.VALIDATIONS) or b"")).decode())
        others = _reports_among(mentions) - {about.report_id}
        keys = [place + name for name in files[place]]
        yield Item("report", place, stays, {about.report_id}, mentions, others, sha256(content), keys)


def audit_batches(archive: Archive, state: Path, cutoff: datetime) -> list[Item]:
    items = []
    for batch in _objects(Chain(audit_trail.CHAIN, archive, state)):
        item = _item("audit batch", batch.link, max(batch.rows["occurred_at"].to_pylist()) >= cutoff)
        item.goes_with = {place.split("/")[2] for place in audit_trail.reports_in(batch.rows)}
        items.append(item)
    return _with_its_end(items)


def records(archive: Archive, state: Path, kind: RecordType, cutoff: datetime) -> list[Item]:
    """Records of a kind stay for good, unless they are validations or are `about_reports`."""
    items, validations = [], _Validations()
    for sealed in _objects(Chain(kind.chain, archive, state)):
        rows = sealed.rows.to_pylist()
        item = _item("record", sealed.link, stays=True)
        item.ids |= {str(row[kind.id_column]) for row in rows}
        item.mentions = _ids_in(" ".join(str(value) for row in rows for value in row.values()))
        if kind is VALIDATIONS:
            item.stays = any(row["validated_at"] >= cutoff for row in rows)
            validations.add(item, rows)
        elif kind.about_reports:
            item.stays, item.goes_with = sealed.link.day >= cutoff.astimezone(UTC).date(), _reports_among(item.mentions)
        items.append(item)
    validations.mark_needed()
    return _with_its_end(items)


class _Validations:
    """Picks out the validations that the gate, the evidence and the controls look up."""

    def __init__(self) -> None:
        self._latest: dict[tuple[Any, ...], Item] = {}
        self._first_and_last: dict[tuple[str, str | None, str | None, str | None], tuple[Item, Item]] = {}

    def add(self, item: Item, rows: list[dict[str, Any]]) -> None:
        for row in rows:
            table, failed = fold(row["table_name"]), bool(row["failed_critical"])
            of_snapshot = row["snapshot_id"], row["suite"], row["partial"], row.get("batch")
            self._first_and_last[of_snapshot] = self._first_and_last.get(of_snapshot, (item,))[0], item
            self._latest |= {("build", fold(built)): item for built in json.loads(row.get("builds") or "{}")}
            if row["partial"] is None:
                self._latest["verdict", table, row["suite"], failed] = item
                item.ids |= {row["snapshot_id"], row.get("contents") or ""} if failed else set()

    def mark_needed(self) -> None:
        for item in self._latest.values():
            item.stays = True
        for (snapshot_id, *_), ends in self._first_and_last.items():
            for item in ends:
                item.ids.add(snapshot_id)


def _objects(chain: Chain) -> Iterator[Sealed]:
    for found in chain.walk(Link()):
        if not isinstance(found, Sealed):
            raise Refused(Status.FAILED_PRECONDITION, f"Nothing was pruned: {found.message}")
        yield found


def _item(kind: Literal["record", "audit batch"], link: Link, stays: bool) -> Item:
    return Item(kind, link.key, stays, {link.sha256}, sha256=link.sha256, keys=[link.key])


def _with_its_end(items: list[Item]) -> list[Item]:
    """A chain's newest object stays, since the next one follows on from it."""
    for item in items[-1:]:
        item.stays = True
    return items


def _ids_in(text: str) -> set[str]:
    return set(_ID.findall(text))


def _reports_among(ids: set[str]) -> set[str]:
    return {each for each in ids if re.fullmatch(_REPORT_ID, each)}
