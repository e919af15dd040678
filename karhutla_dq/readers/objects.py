"""Finds the objects that an `s3://` key, prefix or pattern stands for, and copies them for the readers."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from karhutla_dq.backends.lake.store import Denied, Entry, s3_store
from karhutla_dq.backends.source import HashedFile
from karhutla_dq.disk import sha256
from karhutla_dq.errors import DataError, KarhutlaError
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.load import Load
from karhutla_dq.readers.paths import Files, inside_lake_table, is_beside_data, may_be_of_lake, of_one_type

_PATTERN = re.compile(r"[*?[]")
_AT_ONCE = 8
_NOWHERE = Path("/")


def matching_objects(url: str) -> tuple[str, dict[str, Entry]]:
    """The deepest folder that the URL spells out, and its objects by their keys below that. As `matching_paths`."""
    store, url = s3_store(), url.rstrip("/")
    if url.count("/") > 2 and (entry := store.entry(url)):
        folder, _, name = url.rpartition("/")
        return folder, {name: entry}
    wildcard = _PATTERN.search(url)
    if wildcard is None or store.has_folder(url):
        folder, prefix, pattern = url, f"{url}/", []
    else:
        prefix = url[: wildcard.start()]
        folder = prefix.rpartition("/")[0]
        pattern = url.removeprefix(f"{folder}/").split("/")
    listed = {location.removeprefix(f"{folder}/"): entry for location, entry in store.below(prefix).items()}
    return folder, {key: listed[key] for key in sorted(listed) if _matches(pattern, key.split("/"))}


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """True if the pattern names the object, or a folder above it. A key that ends in / only marks a folder."""
    if not pattern:
        hidden = (is_beside_data(part, is_folder=place < len(parts)) for place, part in enumerate(parts, 1))
        return not any(hidden) and all(parts[-1:])
    if not parts or not parts[-1] or (parts[0].startswith(".") and not pattern[0].startswith(".")):
        return False
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or _matches(pattern, parts[1:])
    return fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


@dataclass(frozen=True)
class Objects:
    folder: str
    entries: dict[str, Entry]
    """Those that will be read, by their keys below the folder."""
    files: Files
    """As if the folder were the root of this machine."""

    @property
    def versions(self) -> tuple[HashedFile, ...]:
        return tuple(HashedFile(key, entry.size, None, entry.etag) for key, entry in self.entries.items())

    def download(self, load: Load) -> Files:
        root, store = _copies(load) / self.folder.partition("://")[2], s3_store()

        def fetch(key: str) -> None:
            (root / key).parent.mkdir(parents=True, exist_ok=True)
            store.download(f"{self.folder}/{key}", self.entries[key].etag, root / key)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(fetch, self.entries))
        return replace(self.files, paths=[root / self.files.name_of(path) for path in self.files.paths], root=root)

    def hashed(self, downloaded: Files) -> tuple[HashedFile, ...]:
        return tuple(replace(file, sha256=sha256(downloaded.root / file.name)) for file in self.versions)


def find_objects(url: str, read: ReadOptions) -> Objects:
    folder, entries = matching_objects(url)
    if not entries:
        raise DataError(f"No object matches {url}")
    for key in entries:
        if {"", ".", ".."} & {*f"{folder}/{key}".split("/")[2:]}:
            raise DataError(f"{folder}/{key} cannot be read, since a part of its key is empty, . or ..")
    _refuse_lake_tables([f"{folder}/{key}" for key in entries if may_be_of_lake(Path(key))])
    files = of_one_type(url, [_NOWHERE / key for key in entries], read, _NOWHERE)
    chosen = {key: entries[key] for key in map(files.name_of, files.paths)}
    for key in list(chosen) if files.type == "duckdb" else ():  # Its latest writes are in a log beside it.
        chosen |= {f"{key}.wal": log} if (log := s3_store().entry(f"{folder}/{key}.wal")) else {}
    return Objects(folder, chosen, files)


def _refuse_lake_tables(locations: Sequence[str]) -> None:
    folders = {location.rsplit("/", up)[0] for location in locations for up in range(1, location.count("/") - 1)}
    store = s3_store()

    def refuse(folder: str) -> None:
        with suppress(Denied):  # Credentials are often for one prefix, and may not list those above it.
            if name := store.lake_format(folder):
                raise inside_lake_table(folder, name)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(refuse, sorted(folders)))


def _copies(load: Load) -> Path:
    return load.folder / "s3"


@contextmanager
def named_by_url(load: Load) -> Iterator[None]:
    """Makes errors name the objects, and not their temporary copies."""
    try:
        yield
    except KarhutlaError as error:
        error.args = tuple(str(each).replace(f"{_copies(load)}/", "s3://") for each in error.args)
        raise
