"""A chain as the server uses it: appended to in order, with a local index that can always be made again.

The index is a checkpoint (the last object taken in, and its owner's summary of all up to there) and the rows, in
Arrow files that are mapped, not loaded. Objects after the checkpoint are read from the archive at the next start.
So a crash loses nothing, and neither starting nor appending depends on the length of the history.
"""

import json
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pyarrow as pa

from karhutla_dq.disk import write_file
from karhutla_dq.errors import Refused, Status
from karhutla_dq.warehouse.core.archive.chain import Chain, Link, Sealed, read_head

FORMAT = 8
_OBJECTS_PER_CHECKPOINT = 64
_OBJECTS_PER_CHECKPOINT_IN_A_REBUILD = 1024
_SEGMENT_BYTES = 4 * 2**20

log = logging.getLogger("karhutla_dq.record")

Summary = dict[str, Any]


class Index:
    def __init__(
        self, chain: Chain, state: Path, schema: pa.Schema, absorb: Callable[[Summary, Sealed], pa.Table]
    ) -> None:
        """`absorb` adds an object to the summary, which is JSON, and gives its rows in `schema`."""
        self.chain = chain
        self._folder = state / "index" / chain.name
        self._schema = schema
        self._absorb = absorb
        self._lock = threading.RLock()
        self._loaded = False
        self._reset()

    def _reset(self) -> None:
        self.head = Link()
        self.damaged_to = 0
        """The last position at which an object was missing or altered when the index took it in."""
        self.summary: Summary = {}
        self._segments: dict[str, int] = {}
        self._mapped: dict[str, pa.Table] = {}
        self._recent: list[pa.Table] = []

    @contextmanager
    def current(self) -> Iterator[None]:
        """Holds off appends, with `head`, `damaged_to` and `summary` up to date."""
        with self._lock:
            if not self._loaded:
                self._load()
            yield

    def append(self, rows: pa.Table, notes: dict[str, Any] | None = None) -> Link:
        with self.current():
            # A write that fails may have landed all the same. Only the archive can say.
            self._loaded = False
            sealed = self.chain.append(self.head, rows, notes or {})
            if sealed is None:
                raise Refused(
                    Status.UNAVAILABLE, "Something else wrote to the archive. Give each warehouse its own; try again."
                )
            self._take(sealed, _OBJECTS_PER_CHECKPOINT)
            self._loaded = True
            return sealed.link

    def rows(self) -> pa.Table:
        with self.current():
            try:
                stored = [self._map(name) for name in self._segments]
            except (OSError, pa.ArrowException):
                self._load(rebuild=True)
                stored = [self._map(name) for name in self._segments]
            return pa.concat_tables([*stored, *self._recent]) if stored or self._recent else self._schema.empty_table()

    def close(self) -> None:
        with self._lock:
            if self._loaded and self._recent:
                self._save()

    def _map(self, name: str) -> pa.Table:
        if name not in self._mapped:
            with pa.memory_map(str(self._folder / name)) as file:
                self._mapped[name] = pa.ipc.open_file(file).read_all()
        return self._mapped[name]

    def _load(self, rebuild: bool = False) -> None:
        self._loaded = False
        witness = self.head
        saved = self._read_checkpoint()
        # An index that ends on something the archive does not hold belongs to another history.
        if rebuild or not saved or not self.chain.holds(self.head):
            witness = max(witness, self.head)
            self._reset()
        for found in self.chain.walk(self.head, witness):
            if isinstance(found, Sealed):
                self._take(found, _OBJECTS_PER_CHECKPOINT_IN_A_REBUILD)
            else:
                log.warning("The archive is damaged: %s. Run `karhutla-dq archive verify`.", found.message)
                self.head = max(self.head, found.link)
                self.damaged_to = self.head.position
        if self.head.position > read_head(self.chain.head_path).position:
            self.chain.remember(self.head)
        if len(self._recent) >= _OBJECTS_PER_CHECKPOINT:
            self._save()
        self._loaded = True

    def _read_checkpoint(self) -> bool:
        self._reset()
        try:
            saved = json.loads((self._folder / "checkpoint.json").read_bytes())
            if saved["format"] != FORMAT:
                return False
            self.head, self.damaged_to = Link(*saved["head"]), saved["damaged_to"]
            self.summary, self._segments = saved["summary"], saved["segments"]
            return all((self._folder / name).stat().st_size == size for name, size in self._segments.items())
        except (OSError, ValueError, LookupError, TypeError):
            return False

    def _take(self, sealed: Sealed, most: int) -> None:
        self._recent.append(self._absorb(self.summary, sealed))
        self.head = sealed.link
        if len(self._recent) % most == 0 or sealed.rows.num_rows > most:
            self._save()

    def _save(self) -> None:
        segments, tables = dict(self._segments), self._recent
        try:
            if segments and segments[last := next(reversed(segments))] < _SEGMENT_BYTES:
                tables = [self._map(last), *tables]
                del segments[last]
            sink = pa.BufferOutputStream()
            with pa.ipc.new_file(sink, self._schema) as writer:
                writer.write_table(pa.concat_tables(tables).combine_chunks())
            name, content = f"{secrets.token_hex(8)}.arrow", memoryview(sink.getvalue())
            write_file(self._folder / name, content, replace=True)
            segments[name] = len(content)
            saved = {"format": FORMAT, "head": astuple(self.head), "damaged_to": self.damaged_to}
            saved |= {"segments": segments, "summary": self.summary}
            write_file(self._folder / "checkpoint.json", json.dumps(saved).encode(), replace=True)
            self._segments, self._recent = segments, []
            for path in list(self._folder.iterdir()):
                if path.name not in segments and path.name != "checkpoint.json":
                    self._mapped.pop(path.name, None)
                    path.unlink()
        except (OSError, pa.ArrowException) as error:
            # The archive has everything, so this only makes the next start slower.
            log.warning("The index of %s/ cannot be saved: %s", self.chain.name, error)
