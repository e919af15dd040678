"""Keeps the metrics of a table's last validation on disk, for the next one. Losing them costs only time."""

import hashlib
import json
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from karhutla_dq.backends.source import Source
from karhutla_dq.client.source import as_stored
from karhutla_dq.engine.incremental import Incremental, appended_rows
from karhutla_dq.engine.plan import Planner, Progress
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.tables import RunnerSnapshot
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.sql.nodes import Sql


@dataclass(frozen=True)
class MetricCache:
    """The metrics that one runner measured on one snapshot."""

    snapshot_id: str = ""
    context: str = ""
    """A digest of the runner's identity, its access and the engine's code. Nothing is reused once it changes."""
    rows: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: RunnerSnapshot, metrics: dict[str, Any]) -> Self:
        return cls(snapshot.snapshot_id, _context(snapshot), snapshot.rows or 0, metrics)

    @classmethod
    def read(cls, project: Project, table: TableName) -> Self:
        """An empty cache if the table's file is missing or damaged."""
        with suppress(OSError, ValueError, TypeError):
            checksum, _, content = _path(project, table).read_bytes().partition(b"\n")
            if checksum.decode() == hashlib.sha256(content).hexdigest():
                return cls(**json.loads(content))
        return cls()

    def write(self, project: Project, table: TableName) -> None:
        path, content = _path(project, table), json.dumps(vars(self)).encode()
        with suppress(OSError):
            for folder in (project.state, path.parent):
                folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
            Path(file.name).replace(path)

    def measurer(self, source: Source, snapshot: RunnerSnapshot, progress: Progress | None) -> Incremental:
        """Measures the snapshot. It reuses these metrics if the table is unchanged, or has only gained rows."""
        whole = Planner(source, Sql(as_stored(snapshot.table.sql, snapshot)), progress, snapshot.rows)
        tagged = frozenset(snapshot.tagged)
        snapshots = {**snapshot.reads, snapshot.table: snapshot.snapshot_id}
        # A row filter can read the clock or another table, so what it shows may change while this table does not.
        if self.context == _context(snapshot) and snapshot.rows is not None:
            if self.snapshot_id == snapshot.snapshot_id:
                return Incremental(whole, self.metrics, None, tagged, snapshots)
            if self.snapshot_id in snapshot.appended_since:
                appended = appended_rows(snapshot.table, self.snapshot_id)
                new_rows = Planner(source, Sql(as_stored(appended.text, snapshot)), progress, snapshot.rows - self.rows)
                return Incremental(whole, self.metrics, new_rows, tagged, snapshots)
        return Incremental(whole, {}, None, tagged, snapshots)


def _context(snapshot: RunnerSnapshot) -> str:
    return digest_of([snapshot.identity, snapshot.access, snapshot.tagged, snapshot.masks, _engine_version()])


def _path(project: Project, table: TableName) -> Path:
    return project.state / "metrics" / digest_of(table.key)[:32]


@cache
def _engine_version() -> str:
    """A digest of the engine's source files, so that changed code never reuses the old code's numbers."""
    package = Path(__file__).parent.parent
    sources = sorted(
        path
        for part in ("sql", "rules", "formats", "readers", "backends", "engine")
        for path in (package / part).rglob("*.py")
    )
    return hashlib.sha256(b"".join([sys.version.encode(), *(path.read_bytes() for path in sources)])).hexdigest()
