"""config/sources.yaml, and the URLs of databases. A URL's secrets are never shown."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self
from urllib.parse import quote, unquote

from pydantic import Field, field_validator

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
    url: str
    """A database's address, which starts with `postgresql://`, `sc://`, `grpc://` or `grpc+tls://`. Write a password or
    a token in it as `${VARIABLE}`."""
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
            raise ValueError("holds a password or a token. Put that in an environment variable, and write ${ITS_NAME}")
        return url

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
