"""Connects to a database by its URL, or by its name in config/sources.yaml."""

from contextlib import AbstractContextManager
from pkgutil import resolve_name

from karhutla_dq.backends.catalog import Catalog
from karhutla_dq.backends.copies import Copyable
from karhutla_dq.backends.remote import RemoteSource
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.sources import CATALOG_SCHEMES, SourceConfig, Url


def connect(url: Url) -> AbstractContextManager[RemoteSource | Copyable]:
    database: AbstractContextManager[RemoteSource | Copyable] = resolve_name(url.backend.opener)(url)
    return database


def open_catalog(name: str, config: SourceConfig) -> Catalog:
    backend, *others = config.backends
    if others:
        backend = Url.parse(config.url, f"config/sources.yaml: {name}").backend
    if backend.binding is None:
        raise ConfigError(f"config/sources.yaml: {name}: {CATALOG_SCHEMES}")
    kind: type[Catalog] = resolve_name(backend.opener)
    return kind.open(name, config)
