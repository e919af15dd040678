"""Where objects are written once. Any failure to reach them is UNAVAILABLE, and never passes for absence."""

import os
import re
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from karhutla_dq.disk import make_folder, sync, unavailable, write_file
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.archive import ArchiveConfig
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.evidence import MANIFEST, PREFIX

CANNOT_READ = "The archive cannot be read"
_REPORT_FILE = re.compile(rf"({PREFIX}[^/]+/[^/]+/)(.+)", re.S)
CANNOT_WRITE = "The archive cannot be written"
_PIECE_BYTES = 16 * 2**20


class Lock(NamedTuple):
    until: datetime | None
    """None for a legal hold."""


class Archive(Protocol):
    def put(self, key: str, content: bytes) -> bool:
        """False, and nothing changes, if the key is taken."""

    def put_folder(self, prefix: str, folder: Path, last: str) -> None:
        """Stores the files in `folder`, which it may use up. The one named `last` never appears before the rest."""

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes | None:
        """None if there is no such object."""

    def list_keys(self, prefix: str, after: str = "") -> list[str]:
        """In order. `prefix` ends with a slash."""

    def overwritten(self) -> list[str]:
        """Keys at which other tools now see something else than what was first written."""

    def lock_on(self, key: str) -> Lock | None:
        """What keeps the object from being removed now, if anything does."""

    def remove(self, key: str) -> None:
        """For `prune` alone."""

    def check(self) -> None:
        """Raises unless it can be written."""

    def clear_drafts(self) -> None:
        """Drops what a crash left half written."""


class LocalArchive:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._staging = root / ".staging"

    def put(self, key: str, content: bytes) -> bool:
        with unavailable(CANNOT_WRITE):
            make_folder(self._staging)
            make_folder((self.root / key).parent)
            try:
                write_file(self.root / key, content, replace=False, staging=self._staging)
            except FileExistsError:
                return False
        return True

    def put_folder(self, prefix: str, folder: Path, last: str) -> None:
        draft, target = self._staging / secrets.token_hex(8), self.root / prefix
        with unavailable(CANNOT_WRITE):
            try:
                make_folder(self._staging)
                make_folder(target.parent)
                shutil.move(folder, draft)
                for path in [*draft.rglob("*"), draft]:
                    sync(path)
                draft.rename(target)
                sync(target.parent)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes | None:
        with unavailable(CANNOT_READ):
            try:
                with (self.root / key).open("rb") as file:
                    file.seek(offset)
                    return file.read(length)
            except FileNotFoundError:
                return None

    def list_keys(self, prefix: str, after: str = "") -> list[str]:
        with unavailable(CANNOT_READ):
            return sorted(self._walk(prefix, after))

    def _walk(self, prefix: str, after: str) -> Iterator[str]:
        try:
            entries = os.scandir(self.root / prefix)
        except FileNotFoundError:
            return
        with entries:
            for entry in entries:
                key = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if key + "/" >= after[: len(key) + 1]:
                        yield from self._walk(key + "/", after)
                elif key > after:
                    yield key

    def overwritten(self) -> list[str]:
        return []  # A folder keeps no earlier version. The signatures find what was changed.

    def lock_on(self, key: str) -> Lock | None:
        return None

    def remove(self, key: str) -> None:
        with unavailable(CANNOT_WRITE):
            (self.root / key).unlink(missing_ok=True)
        with suppress(OSError):  # It is raised at the first folder that is not empty.
            for folder in Path(key).parents[:-1]:
                (self.root / folder).rmdir()

    def check(self) -> None:
        probe = self._staging / secrets.token_hex(8)
        with unavailable(CANNOT_WRITE):
            make_folder(self._staging)
            try:
                probe.write_bytes(b"?")
            finally:
                probe.unlink(missing_ok=True)

    def clear_drafts(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)


def open_archive(project: Project) -> Archive:
    config = project.config("archive", ArchiveConfig) or ArchiveConfig()
    if config.s3 is None:
        return LocalArchive(config.folder(project))
    try:
        from karhutla_dq.warehouse.core.archive.s3 import S3Archive
    except ImportError:
        raise ConfigError("An archive on S3 needs boto3: pip install 'karhutla-dq[s3]'") from None
    return S3Archive(config.s3)


def pieces(archive: Archive, key: str) -> Iterator[bytes]:
    """An object of any size, in bounded memory."""
    offset = 0
    while piece := archive.read(key, offset, _PIECE_BYTES):
        yield piece
        if len(piece) < _PIECE_BYTES:
            return
        offset += len(piece)


def download(archive: Archive, key: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        file.writelines(pieces(archive, key))


def issued_reports(archive: Archive, prefix: str = PREFIX) -> dict[str, list[str]]:
    """The files of each report, by its location. An upload that was cut short has no manifest, and is none."""
    folders = defaultdict(list)
    for key in archive.list_keys(prefix):
        if match := _REPORT_FILE.fullmatch(key):
            folders[match[1]].append(match[2])
    return {place: files for place, files in folders.items() if MANIFEST in files}
