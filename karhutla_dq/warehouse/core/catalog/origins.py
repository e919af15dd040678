"""The origin of a table's contents: who wrote them, when and how, and which snapshots they were made from."""

import secrets
import time
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import Field

from karhutla_dq.config_files import Table
from karhutla_dq.protocol.actions import Reply
from karhutla_dq.protocol.origins import LakeVersion, LoadFault, Write

REMEMBERED_WRITES = 5
UNKNOWN = Write(id="", kind="unknown")


class Series(NamedTuple):
    """A table's inputs and days. They can be many, so they are rows of their own, to which a write only adds."""

    id: int
    length: int = 0
    last: str = ""
    """Random, so that entries that were rolled back are never taken for later ones."""

    @classmethod
    def new(cls) -> "Series":
        # In the order of time, so that DuckDB finds one's rows without reading the others.
        return cls(time.time_ns() // 10**6 << 20 | secrets.randbits(20))

    @property
    def began_at(self) -> datetime:
        return datetime.fromtimestamp((self.id >> 20) / 1000, UTC)


class Origin(Reply):
    """Where one version of a table came from. It is stored with that version, by the transaction that made it."""

    load: Write | None = None
    """The declared load that last replaced the table whole."""
    writes: tuple[Write, ...] = ()
    """The latest of the ad-hoc writes since. To a table with a declared load, these are edits."""
    write_count: int = 0
    writers: tuple[str, ...] = ()
    """Everyone who wrote any of these contents."""
    series: Series = Field(default_factory=Series.new)
    edited_at: int = 0
    """The length of the series at the latest ad-hoc write. A day that was loaded later holds nothing of it."""

    def after(self, write: Write) -> "Origin":
        """With one more ad-hoc write."""
        writes = (*self.writes, write)[-REMEMBERED_WRITES:]
        return self.model_copy(
            update={"writes": writes, "write_count": self.write_count + 1, "edited_at": self.series.length}
        )


class Input(Reply):
    """A snapshot that a write read, with all that the gate needs to know once the table has moved on."""

    table: Table
    snapshot_id: str
    known_by: Literal["warehouse", "config", "writer"]
    """The warehouse saw it read; or `built_from` names it, and it was current then; or the writer said so."""
    at: datetime
    origin: Origin | None
    """None for a table on another engine, and for a snapshot that was no longer current."""
    suites: tuple[str, ...]
    faults: tuple[LoadFault, ...]
    """What was stale or incomplete at the time, in it or further upstream."""
    lake: LakeVersion | None = None


class Entries(NamedTuple):
    """The contents of a series."""

    inputs: tuple[Input, ...]
    days: dict[str, tuple[int, Write]]
    """Each day's latest load, with its place in the series."""

    def newest_inputs(self) -> dict[Table, Input]:
        return {each.table: each for each in self.inputs}
