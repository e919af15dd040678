"""Where files are kept: on this machine, or in S3. A location is an absolute path or an `s3://` URL."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import is_s3

if TYPE_CHECKING:
    from karhutla_dq.backends.lake.s3 import S3Store

_ICEBERG_METADATA = re.compile(r".+\.metadata\.json(\.gz)?")


class Entry(NamedTuple):
    """What a store knows of a file without reading it."""

    size: int
    written: int
    """In nanoseconds, by the store's clock."""
    etag: str = ""


class Login(NamedTuple):
    key: str
    secret: str
    token: str | None
    region: str
    endpoint: str | None
    """None for AWS itself."""


class Store(ABC):
    secrets: Collection[str] = ()
    """Text that no message may hold."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The names of the files and folders directly in a folder. It is empty if there is no such folder."""

    @abstractmethod
    def has_folder(self, folder: str) -> bool: ...

    @abstractmethod
    def entry(self, location: str) -> Entry | None: ...

    @abstractmethod
    def read(self, location: str) -> bytes | None:
        """A small file's contents, or None if there is no such file."""

    @abstractmethod
    def open(self, location: str) -> Any:
        """A file that pyarrow can read at any position."""

    def login(self) -> Login | None:
        """What another library needs to reach S3. None for this machine."""
        return None

    def entries(self, locations: Collection[str], folder: str) -> dict[str, Entry]:
        """Those of the files that exist. Most of them are expected below `folder`."""
        return {location: entry for location in locations if (entry := self.entry(location))}

    def iceberg_metadata(self, folder: str) -> list[str]:
        """The names of the metadata files of the Iceberg table in this folder, if there is one."""
        return list(filter(_ICEBERG_METADATA.fullmatch, self.children(f"{folder}/metadata")))

    def lake_format(self, folder: str) -> str | None:
        """The name of the table format, if this is the top folder of a lake table."""
        if self.has_folder(f"{folder}/_delta_log"):
            return "Delta"
        if self.has_folder(f"{folder}/.hoodie"):
            return "Hudi"
        return "Iceberg" if self.has_folder(f"{folder}/metadata") and self.iceberg_metadata(folder) else None


class LocalStore(Store):
    def children(self, folder: str) -> list[str]:
        return sorted(os.listdir(folder)) if self.has_folder(folder) else []  # noqa: PTH208

    def has_folder(self, folder: str) -> bool:
        return os.path.isdir(folder)  # noqa: PTH112 (unlike Path's method, it does not raise on a long name)

    def entry(self, location: str) -> Entry | None:
        with suppress(FileNotFoundError):
            stat = Path(location).stat()
            return Entry(stat.st_size, stat.st_ctime_ns)  # unlike mtime, no copy or move can carry it over
        return None

    def read(self, location: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return Path(location).read_bytes()
        return None

    def open(self, location: str) -> Any:
        import pyarrow as pa

        return pa.OSFile(location)


def store_of(location: str, properties: Mapping[str, str] | None = None) -> Store:
    """`properties` are pyiceberg's. Those for S3 come before the usual places."""
    if is_s3(location):
        return s3_store(properties)
    if "://" in location:
        raise ConfigError(f"A {location.partition(':')[0]}:// store cannot be read. Use a folder or s3://")
    return LocalStore()


def s3_store(properties: Mapping[str, str] | None = None) -> "S3Store":
    with needs_extra("s3", "s3://"):
        from karhutla_dq.backends.lake.s3 import connect

    return connect(properties or {})


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Turns a failed import into the command that installs the library."""
    try:
        yield
    except ImportError:
        raise ConfigError(f"To read {what}, run: pip install 'karhutla-dq[{extra}]'") from None


class StoreError(DataError):
    """A lake table or an object cannot be read. A library's own words may quote a row, so they are not public."""

    code = Code.UNREACHABLE

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message, detail)

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))

    @property
    def public(self) -> str:
        return str(self.args[0])


class Denied(StoreError):
    """The credentials do not allow it."""
