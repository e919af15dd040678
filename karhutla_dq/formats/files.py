"""Finds and reads the files that hold suites. A file that cannot be read is reported, never passed over."""

import os
from collections.abc import Iterator
from pathlib import Path

from karhutla_dq.errors import ConfigError, SuiteError

MAX_SUITE_BYTES = 16 * 1024 * 1024
# Files that look meant as suites. Notes and editors' backups are passed over.
SUITE_ENDINGS = (".json", ".jsn", ".json5", ".jsonc", ".json.txt", ".yaml", ".yml")


def read_suite_file(path: Path, label: str) -> bytes:
    try:
        with path.open("rb") as file:
            # Python sets aside as much memory as is asked for. A pipe has no size.
            return file.read(min(os.fstat(file.fileno()).st_size or MAX_SUITE_BYTES, MAX_SUITE_BYTES) + 1)
    except OSError as error:
        raise SuiteError(f"{label} cannot be read: {error.strerror}") from None


def read_files(root: Path, label: str, endings: tuple[str, ...]) -> Iterator[tuple[str, bytes | str]]:
    """Reads one file, or a folder's files at any depth. Yields each label with its bytes, or with an error message."""
    from karhutla_dq.config_files import visible_entries  # It loads YAML, which validating one file does not need.

    try:
        if os.path.isdir(root / label):  # noqa: PTH112 (Path.is_dir can raise)
            for entry in visible_entries(root, label):
                if may_hold_suites(entry, endings):
                    yield from read_files(root, f"{label}/{entry.name}", endings)
        else:
            yield label, read_suite_file(root / label, label)
    except (SuiteError, ConfigError) as error:
        yield label, str(error)


def may_hold_suites(entry: os.DirEntry[str], endings: tuple[str, ...]) -> bool:
    """True for a folder, a file with one of these endings, or a broken link, which may have led to either."""
    if entry.name.lower().endswith(endings) or is_folder(entry):
        return True
    return entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110 (Path.exists can raise)


def is_folder(entry: os.DirEntry[str]) -> bool:
    """It asks the disk only about a link."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 (is_dir can raise on a link)
