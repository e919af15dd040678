"""The archive in an S3 bucket.

A locked key still takes new versions and delete markers, so an object is its key's first version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from karhutla_dq.config_files import expand_variables
from karhutla_dq.disk import files_under
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.project.archive import Bucket
from karhutla_dq.warehouse.core.archive.store import CANNOT_READ, CANNOT_WRITE, Lock

_PLACE = "config/archive.yaml"
_PROBE = ".health"


@contextmanager
def _unavailable(what: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError) as error:
        # The library's own text can hold the endpoint's address, which may carry a secret.
        cause = _code(error) if isinstance(error, ClientError) else type(error).__name__
        reason = f"{what}: S3 gave {cause}. Check the bucket, the credentials and {_PLACE}, then try again."
        raise Refused(Status.UNAVAILABLE, reason) from None


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


class S3Archive:
    def __init__(self, config: Bucket) -> None:
        self._bucket = expand_variables(config.bucket, _PLACE)
        prefix = expand_variables(config.prefix, _PLACE).strip("/")
        self._prefix = prefix and prefix + "/"
        self._lock = config.lock
        try:
            self._client = boto3.Session().client(
                "s3",
                endpoint_url=config.endpoint and expand_variables(config.endpoint, _PLACE),
                region_name=config.region and expand_variables(config.region, _PLACE),
                config=Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard", "max_attempts": 2}),
            )
        except (ValueError, BotoCoreError) as error:
            raise ConfigError(f"{_PLACE}: check s3's endpoint, region and profile ({type(error).__name__})") from None

    def _retention(self) -> dict[str, Any]:
        if self._lock is None:
            return {}
        until = datetime.now(UTC) + self._lock.retain
        return {"ObjectLockMode": self._lock.mode.upper(), "ObjectLockRetainUntilDate": until}

    def _pages(self, prefix: str, after: str = "") -> Iterator[dict[str, Any]]:
        """Keys come in order, and each key's versions from the newest to the first."""
        marker = {"KeyMarker": self._prefix + after} if after else {}
        paginator = self._client.get_paginator("list_object_versions")
        yield from paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix, **marker)

    def _first_version(self, key: str) -> dict[str, Any] | None:
        versions = (version for page in self._pages(key) for version in page.get("Versions", ()))
        return [None, *(version for version in versions if version["Key"] == self._prefix + key)][-1]

    def put(self, key: str, content: bytes) -> bool:
        with _unavailable(CANNOT_WRITE):
            try:
                written = self._client.put_object(
                    Bucket=self._bucket, Key=self._prefix + key, Body=content, IfNoneMatch="*", **self._retention()
                )
            except ClientError as error:
                if _code(error) != "PreconditionFailed":
                    raise
            else:
                # Ceph ignores If-None-Match, and a delete marker defeats it everywhere.
                first = self._first_version(key)
                if first is not None and first["VersionId"] == written.get("VersionId", "null"):
                    return True
        return self.read(key) == content  # boto3 may have sent ours twice.

    def put_folder(self, prefix: str, folder: Path, last: str) -> None:
        with _unavailable(CANNOT_WRITE):
            for name, path in sorted(files_under(folder).items(), key=lambda item: item[0] == last):
                self._client.upload_file(str(path), self._bucket, self._prefix + prefix + name, self._retention())

    def read(self, key: str, offset: int = 0, length: int | None = None) -> bytes | None:
        with _unavailable(CANNOT_READ):
            first = self._first_version(key)
            if first is None:
                return None
            end = first["Size"] if length is None else min(first["Size"], offset + length)
            if offset >= end:
                return b""
            reply = self._client.get_object(
                Bucket=self._bucket, Key=first["Key"], VersionId=first["VersionId"], Range=f"bytes={offset}-{end - 1}"
            )
            return bytes(reply["Body"].read())

    def list_keys(self, prefix: str, after: str = "") -> list[str]:
        with _unavailable(CANNOT_READ):
            found = {version["Key"] for page in self._pages(prefix, after) for version in page.get("Versions", ())}
        return sorted(key for key in (key.removeprefix(self._prefix) for key in found) if key > after)

    def overwritten(self) -> list[str]:
        tags: dict[str, str] = {}
        changed = set()
        with _unavailable(CANNOT_READ):
            for page in self._pages(""):
                changed |= {marker["Key"] for marker in page.get("DeleteMarkers", ()) if marker["IsLatest"]}
                for version in page.get("Versions", ()):
                    if tags.setdefault(version["Key"], version["ETag"]) != version["ETag"]:
                        changed.add(version["Key"])
        return sorted(key.removeprefix(self._prefix) for key in changed)

    def lock_on(self, key: str) -> Lock | None:
        with _unavailable(CANNOT_READ):
            if (first := self._first_version(key)) is None:
                return None
            about = self._client.head_object(Bucket=self._bucket, Key=first["Key"], VersionId=first["VersionId"])
        if about.get("ObjectLockLegalHoldStatus") == "ON":
            return Lock(None)
        until = about.get("ObjectLockRetainUntilDate")
        return Lock(until) if until and until > datetime.now(UTC) else None

    def remove(self, key: str) -> None:
        """Every version of it. It never asks to bypass a lock."""
        with _unavailable(f"{key} cannot be removed"):
            versions = [version for page in self._pages(key) for version in page.get("Versions", ())]
            for version in (version for version in versions if version["Key"] == self._prefix + key):
                self._client.delete_object(Bucket=self._bucket, Key=version["Key"], VersionId=version["VersionId"])

    def check(self) -> None:
        """Makes the calls of a real write. The key is always the same, so only the first check stores anything."""
        self.put(_PROBE, b"?")

    def clear_drafts(self) -> None:
        """The server deletes nothing from a bucket. A report's folder with no manifest is not a report."""
