"""What a runner remembers of its last validation of a table. Losing it costs only time."""

import hashlib
import json
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.rule import digest_of


@dataclass(frozen=True)
class Recollection:
    snapshot_id: str = ""
    context: str = ""
    """Nothing is reused once the identity, its access or the engine has changed."""
    rows: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)


def context_of(snapshot: dict[str, Any]) -> str:
    return digest_of(
        [snapshot["identity"], snapshot["access"], snapshot["tagged"], snapshot["masks"], _engine_version()]
    )


def recall(project: Project, table: TableName) -> Recollection:
    try:
        checksum, _, content = _path(project, table).read_bytes().partition(b"\n")
        if checksum.decode() == hashlib.sha256(content).hexdigest():
            return Recollection(**json.loads(content))
    except (OSError, ValueError, TypeError):
        pass
    return Recollection()


def remember(project: Project, table: TableName, recollection: Recollection) -> None:
    path, content = _path(project, table), json.dumps(vars(recollection)).encode()
    with suppress(OSError):
        for folder in (project.state, path.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(content).hexdigest().encode() + b"\n" + content)
        Path(file.name).replace(path)


def _path(project: Project, table: TableName) -> Path:
    return project.state / "metrics" / digest_of(table.key)[:32]


@cache
def _engine_version() -> str:
    """Of the code itself, so that a patched engine never trusts its predecessor's numbers."""
    package = Path(__file__).parent.parent
    sources = sorted(
        path
        for part in ("sql", "rules", "formats", "readers", "backends", "engine")
        for path in (package / part).rglob("*.py")
    )
    return hashlib.sha256(b"".join([sys.version.encode(), *(path.read_bytes() for path in sources)])).hexdigest()
