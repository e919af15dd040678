"""The folder .karhutla/inputs: each report's record, and the pieces of tables that the records share."""

import fcntl
import json
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from karhutla_dq.disk import make_folder, sha256, write_file
from karhutla_dq.names import TableName
from karhutla_dq.protocol.actions import encode
from karhutla_dq.warehouse.reperformance.record import KeptTable

FOLDER = "inputs"

_RECORD = re.compile(r"(?P<id>[A-Za-z0-9-]+)\.(?P<until>\d+)\.json")
_PIECE_CITED = re.compile(rb'"sha256": "([0-9a-f]{64})"')


class InputStore:
    """Every file is readable by its owner only. Any process of that owner may use it, with or without a server."""

    def __init__(self, state: Path) -> None:
        self.folder = state / FOLDER
        self._records, self._pieces, self._latest = (self.folder / name for name in ("reports", "pieces", "latest"))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Nothing is deleted during the block."""
        with self._locked(fcntl.LOCK_SH):
            yield

    def piece_path(self, digest: str) -> Path:
        return self._pieces / f"{digest}.parquet"

    def is_sound(self, digest: str) -> bool:
        path = self.piece_path(digest)
        return path.is_file() and sha256(path) == digest

    def put_piece(self, content: bytes) -> str:
        """Gives its hash. A piece that is there already is written again only if it was damaged."""
        if not self.is_sound(digest := sha256(content)):
            write_file(self.piece_path(digest), content, replace=True)
        return digest

    def latest(self, table: TableName) -> KeptTable | None:
        """The snapshot of the table that was last kept, if that is known. It only saves work."""
        with suppress(OSError, ValueError):
            return KeptTable.model_validate_json(self._latest_path(table).read_bytes())
        return None

    def note_latest(self, kept: KeptTable) -> None:
        write_file(self._latest_path(kept.table), encode(kept), replace=True)

    def put_record(self, report_id: str, until: datetime, content: bytes) -> None:
        write_file(self._records / f"{report_id}.{int(until.timestamp()) + 1}.json", content, replace=False)

    def record(self, report_id: str) -> bytes | None:
        return next((path.read_bytes() for path, name in self._listed() if name["id"] == report_id), None)

    def report_ids(self) -> list[str]:
        """The ids of the reports whose inputs are here."""
        return [name["id"] for _, name in self._listed()]

    def drop(self, report_ids: Collection[str] = ()) -> int:
        """Deletes the inputs of these reports, and of those past their term. Gives the bytes that this freed."""
        if not self.folder.is_dir():
            return 0
        with self._locked(fcntl.LOCK_EX):
            return self._drop(report_ids)

    def drop_expired(self, *, strays: bool = False) -> None:
        """Does nothing while the folder is in use. With `strays`, also deletes what an interrupted report left."""
        if self._expired() or (strays and self.folder.is_dir()):
            with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
                self._drop(())

    def copy_to(self, state: Path) -> None:
        """Copies the records that are within their term, and their pieces, into another state folder."""
        if not self.folder.is_dir():
            return
        with self.in_use():
            expired = self._expired()
            records = [path for path, _ in self._listed() if path not in expired]
            for path in (*filter(Path.is_file, self._cited_by(records)), *records):
                target = state / FOLDER / path.relative_to(self.folder)
                make_folder(target.parent)
                shutil.copy(path, target)

    def _drop(self, report_ids: Collection[str]) -> int:
        gone = self._expired() | {path for path, name in self._listed() if name["id"] in report_ids}
        records = {path for path, _ in self._listed()} - gone
        wanted = self._cited_by(records)
        # The records go first, so that none is left without its pieces.
        unwanted = [path for path in self._records.glob("*") if path in gone or path.name.startswith(".draft-")]
        unwanted += [path for path in self._latest.glob("*") if not set() < self._cited_by([path]) <= wanted]
        unwanted += [path for path in self._pieces.glob("*") if path not in wanted]
        freed = sum(path.stat().st_size for path in unwanted)
        for path in unwanted:
            path.unlink()
        return freed

    def _cited_by(self, records: Collection[Path]) -> set[Path]:
        """It does not parse them, so one that is damaged or of a newer format still holds on to its pieces."""
        digests = {digest for path in records for digest in _PIECE_CITED.findall(path.read_bytes())}
        return {self.piece_path(digest.decode()) for digest in digests}

    def _listed(self) -> list[tuple[Path, re.Match[str]]]:
        return [(path, name) for path in sorted(self._records.glob("*")) if (name := _RECORD.fullmatch(path.name))]

    def _expired(self) -> set[Path]:
        return {path for path, name in self._listed() if int(name["until"]) <= time.time()}

    def _latest_path(self, table: TableName) -> Path:
        return self._latest / f"{sha256(json.dumps(table.key).encode())[:32]}.json"

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        make_folder(self.folder)
        (path := self.folder / "lock").touch(0o600)
        with path.open("rb") as lock:
            fcntl.flock(lock, how)
            yield
