"""S3, or a store that speaks its protocol. boto3 finds the credentials, and the other libraries are given them."""

import os
import re
import shutil
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from karhutla_dq.backends.lake.store import Denied, Entry, Login, Store, StoreError
from karhutla_dq.errors import Code, ConfigError, DataError

_URL = re.compile(r"s3://([\w.-]+)(?:/(.*))?", re.S | re.I)
_SESSION_KEYS = {
    "access-key-id": "aws_access_key_id",
    "secret-access-key": "aws_secret_access_key",
    "session-token": "aws_session_token",
    "region": "region_name",
    "profile-name": "profile_name",
}
_FEW_FILES = 4  # up to which asking for each is quicker than a listing
_CONNECTING = threading.Lock()


class Missing(StoreError):
    """The bucket has no such object."""


def bucket_and_key(url: str) -> tuple[str, str]:
    if not (found := _URL.fullmatch(url)):  # It may hold a login, so it is not repeated.
        raise ConfigError("Write an S3 location as s3://bucket/key, with no login in it")
    return found[1], found[2] or ""


@contextmanager
def _answering(url: str) -> Iterator[None]:
    """boto3's own text can hold the endpoint's address and a key's id, so only the error's name is shown."""
    advice = "Check the bucket, the credentials and AWS_ENDPOINT_URL"
    try:
        yield
    except ClientError as error:
        code = str(error.response.get("Error", {}).get("Code"))
        if code in ("PreconditionFailed", "412"):
            raise DataError(f"{url} changed while it was being read. Try again", code=Code.FILE_CHANGED) from None
        kind = {"404": Missing, "NoSuchKey": Missing, "403": Denied, "AccessDenied": Denied}.get(code, StoreError)
        raise kind(f"{url} cannot be read: S3 gave {code}. {advice}") from None
    except (BotoCoreError, Boto3Error, ValueError) as error:
        raise StoreError(f"{url} cannot be read: {type(error).__name__}. {advice}") from None


def _entry(size: int, facts: Mapping[str, Any]) -> Entry:
    return Entry(size, int(facts["LastModified"].timestamp() * 1000) * 10**6, facts["ETag"].strip('"'))


class S3Store(Store):
    def __init__(self, settings: Mapping[str, str]) -> None:
        with _answering("S3"):
            given = {name: settings[key] for key, name in _SESSION_KEYS.items() if key in settings}
            self._session = boto3.Session(**given)
            limits = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard", "max_attempts": 2})
            self._client = self._session.client("s3", endpoint_url=settings.get("endpoint"), config=limits)

    def login(self) -> Login:
        with _answering("S3"):
            if (found := self._session.get_credentials()) is None:
                raise StoreError("No credentials for S3 were found. Set AWS_PROFILE, or the keys' variables")
            key, secret, token = found.get_frozen_credentials()[:3]
        endpoint, region = self._client.meta.endpoint_url, self._client.meta.region_name
        is_aws = re.fullmatch(r"https://s3([.-][\w-]+)?\.amazonaws\.com", endpoint)
        self.secrets = [each for each in (key, secret, token, endpoint) if each]
        return Login(
            key, secret, token, "us-east-1" if region == "aws-global" else region, None if is_aws else endpoint
        )

    def below(self, prefix: str) -> dict[str, Entry]:
        """Every object whose URL starts with the prefix."""
        bucket = bucket_and_key(prefix)[0]
        listed = (each for page in self._pages(prefix) for each in page.get("Contents", ()))
        return {f"s3://{bucket}/{each['Key']}": _entry(each["Size"], each) for each in listed}

    def children(self, folder: str) -> list[str]:
        keys = []
        for page in self._pages(f"{folder}/", Delimiter="/"):
            keys += [each["Prefix"][:-1] for each in page.get("CommonPrefixes", ())]
            keys += [each["Key"] for each in page.get("Contents", ())]
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def has_folder(self, folder: str) -> bool:
        return bool(next(self._pages(f"{folder}/", MaxKeys=1)).get("Contents"))

    def entry(self, location: str) -> Entry | None:
        bucket, key = bucket_and_key(location)
        with suppress(Missing), _answering(location):
            facts = self._client.head_object(Bucket=bucket, Key=key)
            return _entry(facts["ContentLength"], facts)
        return None

    def entries(self, locations: Collection[str], folder: str) -> dict[str, Entry]:
        listed = self.below(f"{folder}/") if len(locations) > _FEW_FILES else {}
        return {location: entry for location in locations if (entry := listed.get(location) or self.entry(location))}

    def read(self, location: str) -> bytes | None:
        bucket, key = bucket_and_key(location)
        with suppress(Missing), _answering(location):
            return bytes(self._client.get_object(Bucket=bucket, Key=key)["Body"].read())
        return None

    def download(self, location: str, etag: str, path: Path) -> None:
        """Fails unless the object still has that ETag."""
        bucket, key = bucket_and_key(location)
        with _answering(location), path.open("wb") as file:
            shutil.copyfileobj(
                self._client.get_object(Bucket=bucket, Key=key, IfMatch=f'"{etag}"')["Body"], file, 2**20
            )

    def open(self, location: str) -> Any:
        from pyarrow.fs import S3FileSystem

        key, secret, token, region, endpoint = self.login()
        system = S3FileSystem(
            access_key=key, secret_key=secret, session_token=token, region=region, endpoint_override=endpoint
        )
        return system.open_input_file("/".join(bucket_and_key(location)))

    def _pages(self, prefix: str, **options: Any) -> Iterator[Any]:
        bucket, key = bucket_and_key(prefix)
        with _answering(prefix):
            yield from self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key, **options)


def connect(properties: Mapping[str, str]) -> S3Store:
    """One store serves all calls with the same settings and environment, since a client is slow to make."""
    settings = {
        key: value
        for prefix in ("client.", "s3.")
        for key in (*_SESSION_KEYS, "endpoint")
        if (value := properties.get(prefix + key))
    }
    environment = frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))
    with _CONNECTING:
        return _connected(frozenset(settings.items()), environment)


@lru_cache(maxsize=16)
def _connected(settings: frozenset[tuple[str, str]], environment: object) -> S3Store:
    return S3Store(dict(settings))
