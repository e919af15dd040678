"""config/sources.yaml, and the URLs of databases. A URL's secrets are never shown."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self
from urllib.parse import quote, unquote

from pydantic import Field, field_validator, model_validator

from karhutla_dq.config_files import Duration, expand_variables
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import DEFAULT_CATALOG, URL, fold
from karhutla_dq.project.backends import BACKENDS, Backend, Binding, backend_for
from karhutla_dq.strict import Strict

_VARIABLE = re.compile(r"\$\{\w+\}")
_HOST = r"(?>\[[^]@]*\]|[^/?;@:,]*)(?::\d+)?"
_NO_LOGIN = re.compile(rf"{_HOST}(?:,{_HOST})*(?:/[^?;@]*)?(?:[?;]\w+=.*)?", re.S)
_LOGIN = re.compile(rf"(.*?)@({_NO_LOGIN.pattern})", re.S)
_SECRET_OPTION = re.compile(
    r"[?&;][\w.-]*(?:pass|pwd|token|secret|key|auth|credentials|_connect)[\w.-]*=([^&;]+)", re.I
)
SECRET_PROPERTY = re.compile(r"(?:password|token|secret|credential|authorization|secret-access-key|[.-]key)$", re.I)
"""The names of pyiceberg's properties that are secret."""
_HOLDS_A_SECRET = "holds a password or a token. Put that in an environment variable, and write ${ITS_NAME}"


def secrets_in(url: str) -> list[str]:
    """The password and the secret options in what may be a URL."""
    return [*re.findall(r"://[^/:@]*:(.*)@", url), *_SECRET_OPTION.findall(url)]


@dataclass(frozen=True)
class Url:
    scheme: str
    user: str
    password: str = field(repr=False)
    place: str
    """Each host with its port, and the path."""
    options: str = field(repr=False)

    @classmethod
    def parse(cls, written: str, label: str = "The URL") -> Self:
        """Fills in `${NAME}`. A password may hold any character, escaped or not."""
        if _VARIABLE.fullmatch(written):
            written = expand_variables(written, label)
        scheme, login, rest = _split(written, label)
        # A variable's value is taken as it is, and what is written in the URL is unescaped.
        login = _VARIABLE.sub(lambda found: quote(expand_variables(found[0], label), safe=""), login)
        user, password = map(unquote, login.partition(":")[::2])
        place, options = re.split(r"(?=[?;]|\Z)", rest, maxsplit=1)
        options = _VARIABLE.sub(lambda found: quote(expand_variables(found[0], label), safe=""), options)
        return cls(scheme, user, password, expand_variables(place, label), options)

    @property
    def backend(self) -> Backend:
        return backend_for(self.scheme)

    @property
    def whole(self) -> str:
        """The URL with its secrets. Give it only to the driver."""
        login = quote(self.user, safe="") + (f":{quote(self.password, safe='')}" if self.password else "")
        return f"{self.scheme}://{login}{'@' if login else ''}{self.place}{self.options}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"

    def without_secrets(self, message: str) -> str:
        secrets = [self.password, *map(unquote, _SECRET_OPTION.findall(self.options))]
        forms = {form for secret in secrets if secret for form in (secret, quote(secret, safe=""))}
        for form in sorted({*forms, self.options} - {""}, key=len, reverse=True):
            message = message.replace(form, "***")
        return message


def _split(written: str, label: str) -> tuple[str, str, str]:
    if not (found := URL.fullmatch(written)):
        raise ConfigError(f"{label} must be written as in postgresql://user@host/database or sc://host:15002")
    scheme, rest = found[1].lower(), found[2]
    # A variable may stand for the port.
    plain = _VARIABLE.sub(lambda variable: "0" * len(variable[0]), rest)
    if rest.startswith("/") or _NO_LOGIN.fullmatch(plain):
        return scheme, "", rest
    if not (parts := _LOGIN.fullmatch(plain)):
        raise ConfigError(f"{label} has no host that can be read: write {scheme}://user:password@host:port/database")
    return scheme, rest[: parts.end(1)], rest[parts.start(2) :]


class SourceConfig(Strict):
    """A database, by its `url`, or a lake."""

    url: str = ""
    """A database's address, which starts with `postgresql://`, `sc://`, `grpc://` or `grpc+tls://`. Write a password or
    a token in it as `${VARIABLE}`."""
    delta: str | None = None
    """In place of `url`: the folder or `s3://` prefix that holds a Delta table at each `SCHEMA/TABLE`."""
    iceberg: dict[str, str] | None = None
    """In place of `url`: pyiceberg's properties for an Iceberg catalog."""
    catalog: str | None = None
    """The catalog's name on Spark or on the Flight SQL server, if it is not the default one there."""
    poll: Duration = timedelta(minutes=15)
    """How often Dagster may have the database's tables read, to see whether they changed. The gate always reads
    them."""

    @field_validator("url")
    @classmethod
    def _names_a_catalog_and_no_secret(cls, url: str) -> str:
        if _VARIABLE.fullmatch(url):
            return url
        try:
            scheme, login, rest = _split(url, "it")
        except ConfigError as error:
            raise ValueError(str(error)) from None
        if backend_for(scheme).binding is None:
            raise ValueError(CATALOG_SCHEMES)
        secrets = [login.partition(":")[2], *_SECRET_OPTION.findall(rest)]
        if any(secret and not _VARIABLE.fullmatch(secret) for secret in secrets):
            raise ValueError(_HOLDS_A_SECRET)
        return url

    @field_validator("delta")
    @classmethod
    def _names_a_folder(cls, folder: str | None) -> str | None:
        if folder and "://" in folder and not re.fullmatch(r"s3://[^/@:]+(/.*)?", folder):
            raise ValueError("write a folder, or s3://bucket/prefix with no login in it")
        return folder

    @field_validator("iceberg", mode="before")
    @classmethod
    def _as_text_with_no_secret(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        plain = {key: str(value).lower() for key, value in written.items() if isinstance(value, bool | int | float)}
        for key, value in (written | plain).items():
            if isinstance(value, str):
                secrets = [value] if SECRET_PROPERTY.search(str(key)) else secrets_in(value)
                if any(secret and not _VARIABLE.fullmatch(secret) for secret in secrets):
                    raise ValueError(f"{key} {_HOLDS_A_SECRET}")
        return written | plain

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.url, self.delta, self.iceberg))) != 1:
            raise ValueError("a source has one of url, delta and iceberg")
        if self.lake_format and (extra := self.model_fields_set & {"catalog", "poll"}):
            raise ValueError(f"{min(extra)} is for a source with a url")
        return self

    @property
    def lake_format(self) -> str | None:
        return "delta" if self.delta else "iceberg" if self.iceberg else None

    @property
    def backends(self) -> list[Backend]:
        """Its back end or, if the whole URL is a variable, all that it could be. No variable is read."""
        found = URL.fullmatch(self.url)
        return [backend_for(found[1].lower())] if found else [backend for backend in BACKENDS if backend.schemes]

    @property
    def binding(self) -> Binding | None:
        """What ties a verdict to its tables. A variable is read only if the answer depends on it."""
        binding, *others = {backend.binding for backend in self.backends}
        return Url.parse(self.url).backend.binding if others else binding


CATALOG_SCHEMES = "a source's url starts with postgresql://, sc://, grpc:// or grpc+tls://"


class Sources(Strict):
    """Other databases, whose tables are validated where they lie and gated like the warehouse's own."""

    sources: dict[str, SourceConfig] = Field(default_factory=dict)
    """The sources, each under the catalog name that its tables have in this project. A name has letters, digits and
    `_`, and is not `warehouse`."""

    @property
    def databases(self) -> dict[str, SourceConfig]:
        return {name: source for name, source in self.sources.items() if not source.lake_format}

    @property
    def lakes(self) -> dict[str, SourceConfig]:
        return {name: source for name, source in self.sources.items() if source.lake_format}

    @field_validator("sources")
    @classmethod
    def _each_catalog_once(cls, sources: dict[str, SourceConfig]) -> dict[str, SourceConfig]:
        folded = {fold(name): source for name, source in sources.items()}
        if len(folded) < len(sources):
            raise ValueError("two catalogs have the same name, but for its case")
        for name in folded:
            if name == DEFAULT_CATALOG or not re.fullmatch(r"[a-z_]\w*", name, re.A):
                raise ValueError(f"{name!r} cannot name a source: use letters, digits and _, and not {DEFAULT_CATALOG}")
        return folded
