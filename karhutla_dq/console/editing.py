"""Changes a checkpoint's file. Each change is first recorded in the audit trail, and then written atomically."""

import io
import threading
from datetime import UTC, datetime
from typing import Any, Literal

import yaml
from fastapi import HTTPException
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from karhutla_dq.client.steps import checkpoint_problems
from karhutla_dq.config_files import parse_yaml
from karhutla_dq.console.visitor import Visit
from karhutla_dq.disk import sha256, unavailable, write_file
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.checkpoints import FOLDER, Checkpoint, CheckpointFile, checkpoint_path, read_checkpoints
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.operations import RecordOperation

Change = Literal["create", "edit", "delete", "run"]

_CREATED = "checkpoints_created"

one_at_a_time = threading.RLock()


def content_of(project: Project, name: str) -> bytes:
    try:
        return checkpoint_path(project, name).read_bytes()
    except (ConfigError, FileNotFoundError):
        raise HTTPException(404, f"There is no checkpoint {name[:120]!r}") from None
    except OSError as error:
        raise ConfigError(f"{FOLDER}/{name}.yaml cannot be read: {error.strerror}") from None


def visible(visit: Visit, name: str) -> CheckpointFile | None:
    """A checkpoint's file, or None if there is none. One that the visitor may not see gives 404."""
    file = visit.checkpoints().get(name)
    if file is None and name in read_checkpoints(visit.project):
        raise HTTPException(404, f"There is no checkpoint {name[:120]!r}")
    return file


def created_at(project: Project, name: str) -> datetime:
    """When the console last created a checkpoint of this name. Earlier runs are those of one that was deleted."""
    try:
        return datetime.fromisoformat((project.state / _CREATED / name).read_text())
    except (OSError, ValueError):
        return datetime.fromtimestamp(0, UTC)


def version_of(content: bytes) -> str:
    return f'"{sha256(content)}"'


def record(visit: Visit, change: Change, name: str, content: bytes, batches: str | None = None) -> None:
    """Puts a change or a launch on the audit trail, as the visitor."""
    visit.warehouse.call(RecordOperation(change=change, checkpoint=name, sha256=sha256(content), batches=batches))


def save(visit: Visit, name: str, checkpoint: Checkpoint, *, new: bool = False, seen: str | None = None) -> None:
    path = checkpoint_path(visit.project, name)
    if problems := list(checkpoint_problems(visit.project, checkpoint)):
        raise ConfigError("\n".join(problems[:5]))
    with one_at_a_time, unavailable(f"{FOLDER}/ cannot be written"):
        # On macOS, names that differ in case alone are one file.
        if new and name.lower() in map(str.lower, read_checkpoints(visit.project)):
            raise HTTPException(409, f"There is a checkpoint {name!r} already. Edit it, or choose another name")
        before = read_checkpoints(visit.project).get(name)
        was_scheduled = before and (before.problem or (before.checkpoint and before.checkpoint.schedule))
        content = _as_yaml(checkpoint, b"" if new else _unchanged(visit.project, name, seen))
        record(visit, "create" if new else "edit", name, content)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Dagster and Git may run under other accounts.
        mode = path.parent.stat().st_mode & 0o666 if new else path.stat().st_mode & 0o777
        write_file(path, content, replace=not new, mode=mode)
        if new:
            write_file(
                private_folder(visit.project, _CREATED) / name, datetime.now(UTC).isoformat().encode(), replace=True
            )
    visit.dagster.reload_soon(name if checkpoint.schedule and not was_scheduled else None)


def delete(visit: Visit, name: str, seen: str | None) -> None:
    with one_at_a_time, unavailable(f"{FOLDER}/ cannot be written"):
        record(visit, "delete", name, _unchanged(visit.project, name, seen))
        checkpoint_path(visit.project, name).unlink()
    visit.dagster.reload_soon()


def _unchanged(project: Project, name: str, seen: str | None) -> bytes:
    content = content_of(project, name)
    if seen not in (None, "*", version_of(content)):
        raise HTTPException(412, f"{name} has changed since you opened it. Load it again, and repeat your change")
    return content


def _as_yaml(checkpoint: Checkpoint, before: bytes) -> bytes:
    """The file's new content. Only the keys that changed are written anew, so the rest keep their comments."""
    wanted = _fields(checkpoint)
    # PyYAML would write this one character bare, and read it back as a space.
    plain = yaml.safe_dump(wanted, sort_keys=False, allow_unicode="\\x85" not in ascii(wanted)).encode()
    editor, edited = YAML(), io.BytesIO()
    editor.preserve_quotes, editor.width = True, 120
    editor.indent(sequence=4, offset=2)
    try:
        old = _fields(Checkpoint.model_validate(parse_yaml(before, FOLDER)))
        document, fresh = editor.load(before), editor.load(plain)
        for key in Checkpoint.model_fields:
            if key in wanted and wanted[key] != old.get(key):
                document[key] = fresh[key]
            elif key not in wanted:
                document.pop(key, None)
        editor.dump(document, edited)
        # The editor speaks YAML 1.2, and the project's reader 1.1.
        faithful = Checkpoint.model_validate(parse_yaml(edited.getvalue(), FOLDER)) == checkpoint
    except (ConfigError, ValueError, YAMLError):  # a new file, or a broken one
        return plain
    return edited.getvalue() if faithful else plain


def _fields(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.model_dump(mode="json", exclude_defaults=True)
