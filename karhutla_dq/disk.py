"""Files that are whole or absent after a crash, and the refusal that a failing disk becomes."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from karhutla_dq.errors import Refused, Status


@contextmanager
def unavailable(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else type(error).__name__
        raise Refused(Status.UNAVAILABLE, f"{what}: {cause}. Free space or restore access, then try again.") from None


def sync(path: Path) -> None:
    """Takes a file, or a folder whose list of names must reach the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def write_file(
    path: Path, content: bytes | memoryview, *, replace: bool, staging: Path | None = None, mode: int = 0o600
) -> None:
    """By default readable by its owner only. Without `replace`, raises FileExistsError if the name is taken."""
    make_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=staging or path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync(path.parent)


def files_under(folder: Path) -> dict[str, Path]:
    """By their names within `folder`. A link is listed, not followed."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path for path in found}


def sha256(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
