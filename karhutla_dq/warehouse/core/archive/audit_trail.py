"""Who read, wrote, published or was refused what. It holds no row value and no SQL.

An event goes at once to a local spool, and from there to the archive in batches. A ledger object is its own
`dq_published` event, so a publish pays for one synced write, and cannot be on one record but not the other.
"""

import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.disk import make_folder, sync, unavailable
from karhutla_dq.errors import KarhutlaError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.archive.chain import Chain, Link, Sealed, pruned, read_head
from karhutla_dq.warehouse.core.archive.index import Index, Summary
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.ledger.ledger import RECORD_TYPES

CHAIN = "audit"
SPOOL = "audit"
SCHEMA = pa.schema(
    {
        "occurred_at": pa.timestamp("us", "UTC"),
        "event": pa.string(),
        "identity": pa.string(),
        "table_name": pa.string(),
        "status": pa.string(),
        "facts": pa.string(),
    }
)
_ENDING = ".v1.jsonl"
_BATCH_SECONDS = 60
_BATCH_EVENTS = 10_000
_TOOK_EFFECT = ("write", "report_run")
_DURABLE = (*_TOOK_EFFECT, "alert", "checkpoint", "pruned", "compacted", "report_reperformed")
_CANNOT_WRITE = "The audit trail cannot be written"

log = logging.getLogger("karhutla_dq.record")


KeepRecent = Callable[[list[Any], pa.Table], list[Any]]
"""From the recent alerts so far and some newer events, the recent alerts now."""


class Audit:
    def __init__(self, archive: Archive, state: Path, keep_recent: KeepRecent) -> None:
        self._index = Index(Chain(CHAIN, archive, state), state, SCHEMA, self._absorb)
        self._keep_recent = keep_recent
        self.pruned = cache(partial(pruned, archive, state))
        """Gives what has left the archive. Nothing is pruned while a server runs."""
        self._ledger_heads = {kind.chain: Chain(kind.chain, archive, state).head_path for kind in RECORD_TYPES}
        self._spool = state / SPOOL
        self._spooling, self._moving = threading.Lock(), threading.Lock()
        self._file: int | None = None
        self._events = 0
        self._closed = False
        self._due = threading.Event()
        self._mover = threading.Thread(target=self._keep_moving, name="audit", daemon=True)
        self._mover.start()

    def add(
        self,
        event: str,
        caller: Caller | None,
        tables: Iterable[TableName] = (),
        facts: Mapping[str, Any] | None = None,
        status: str | None = None,
    ) -> None:
        """One row for each table. Raises UNAVAILABLE if it cannot be kept, unless that would hide a refusal."""
        now, details = time.time_ns() // 1000, json.dumps(facts or {}, default=str)
        names: list[str | None] = [*sorted(map(str, tables))]
        rows = [[now, event, caller and caller.identity, table, status, details] for table in names or [None]]
        try:
            # The newline comes first, so that a line torn by a full disk does not take the next one with it.
            self._write(b"\n" + json.dumps(rows, ensure_ascii=False).encode(errors="replace"), event in _DURABLE)
        except Refused as refusal:
            if event in _TOOK_EFFECT:
                raise Refused(refusal.status, f"The {event} took effect: do not repeat it. {refusal.reason}") from None
            if event != "refused":
                raise

    def _write(self, line: bytes, durable: bool) -> None:
        """Every line survives a killed server, and a `durable` one a power cut."""
        with unavailable(_CANNOT_WRITE):
            with self._spooling:
                file = self._open()
                while line:
                    line = line[os.write(file, line) :]
                to_sync = os.dup(file) if durable else None
                self._events += 1
                if self._events >= _BATCH_EVENTS:
                    self._start_new_batch()
                    self._due.set()
            if to_sync is not None:
                with os.fdopen(to_sync, "ab") as durable_file:
                    os.fsync(durable_file)

    def events(self) -> pa.Table:
        """Every event but the publishes, which are the ledger's own objects."""
        with self._waiting() as waiting:
            return pa.concat_tables([self._index.rows(), waiting])

    def issued_reports(self) -> dict[str, str]:
        """The issuer of each report that was not pruned, by its location, in the order in which they were issued."""
        return {place: issuer for place, issuer in reports_in(self.events()).items() if place not in self.pruned()}

    def rows(self, validations: pa.Table) -> pa.Table:
        return pa.concat_tables([self.events(), _published(validations)])

    def recent_alerts(self) -> list[Any]:
        """The latest alerts. It reads the index's summary, and not the whole trail."""
        with self._waiting() as waiting:
            return self._keep_recent(self._index.summary.get("alerts", []), waiting)

    def _absorb(self, summary: Summary, sealed: Sealed) -> pa.Table:
        summary["batch"] = sealed.notes["batch"]
        summary["alerts"] = self._keep_recent(summary.get("alerts", []), sealed.rows)
        return sealed.rows

    @contextmanager
    def _waiting(self) -> Iterator[pa.Table]:
        """The events in the spool, none of which moves to the index meanwhile."""
        with self._moving, self._index.current(), unavailable("The audit trail cannot be read"):
            paths = [path for path in self._batches() if path.name != self._index.summary.get("batch")]
            yield pa.concat_tables([SCHEMA.empty_table(), *map(_read_batch, paths)])

    def flush(self) -> None:
        with self._moving, unavailable(_CANNOT_WRITE):
            with self._spooling:
                self._start_new_batch()
                batches = self._batches()
            for path in batches:
                with self._index.current():
                    # A crash may have come between storing a batch and deleting it here.
                    if path.name != self._index.summary.get("batch") and (rows := _read_batch(path)).num_rows:
                        heads = {chain: astuple(read_head(head)) for chain, head in self._ledger_heads.items()}
                        self._index.append(rows, {"batch": path.name, "heads": heads})
                path.unlink()

    def copy_for_backup(self, state: Path) -> Link:
        """Archives the waiting events, or else copies them into the backup's `state`. Gives the newest object."""
        self._try_to_flush()
        with self._moving, self._index.current():
            for path in self._batches():
                make_folder(state / SPOOL)
                shutil.copy(path, state / SPOOL)
            return self._index.head

    def close(self) -> None:
        self._closed = True
        self._due.set()
        self._mover.join()
        self._try_to_flush()
        self._index.close()

    def _open(self) -> int:
        if self._file is None:
            make_folder(self._spool)
            path = self._spool / f"{time.time_ns():020}{_ENDING}"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            sync(self._spool)
        return self._file

    def _start_new_batch(self) -> None:
        file, self._file, self._events = self._file, None, 0
        if file is not None:
            os.close(file)

    def _batches(self) -> list[Path]:
        return sorted(self._spool.glob(f"*{_ENDING}"))

    def _keep_moving(self) -> None:
        while True:
            self._due.wait(_BATCH_SECONDS)
            self._due.clear()
            if self._closed:
                return
            self._try_to_flush()

    def _try_to_flush(self) -> None:
        try:
            self.flush()
        except KarhutlaError as error:
            log.warning("Audit events wait in .karhutla/%s. %s", SPOOL, error)


def reports_in(events: pa.Table) -> dict[str, str]:
    """The issuer of each report that these events tell of, by its location, oldest first."""
    runs = events.select(["facts", "identity"]).filter(pc.equal(events["event"], "report_run"))
    issuers = dict(zip(runs["facts"].to_pylist(), runs["identity"].to_pylist(), strict=True))
    return {json.loads(facts)["location"]: issuer for facts, issuer in issuers.items()}


def waiting_reports(state: Path) -> set[str]:
    """The locations of the reports whose events have not reached the archive."""
    found: set[str] = set()
    for path in (state / SPOOL).glob(f"*{_ENDING}"):
        with suppress(FileNotFoundError):  # It has just been moved there.
            found.update(reports_in(_read_batch(path)))
    return found


def heads_noted(batch: Sealed) -> dict[str, Link]:
    """The newest link of each of the ledger's chains when the batch was stored. Older batches note one chain."""
    return {chain: Link(*head) for chain, head in (batch.notes.get("heads") or {"dq": batch.notes["ledger"]}).items()}


def _read_batch(path: Path) -> pa.Table:
    rows = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # A torn line belongs to a call that was never acknowledged.
            rows += [dict(zip(SCHEMA.names, row, strict=True)) for row in json.loads(line)]
    return pa.Table.from_pylist(rows, SCHEMA)


def _published(validations: pa.Table) -> pa.Table:
    count = validations.num_rows
    facts = pc.binary_join_element_wise('{"validation_id": "', validations["validation_id"], '"}', "")
    when, who, table = validations.select(["validated_at", "run_by", "table_name"]).columns
    return pa.table(
        [when, pa.repeat("dq_published", count), who, table, pa.nulls(count, pa.string()), facts], schema=SCHEMA
    )
