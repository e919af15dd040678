"""Names datasets as OpenLineage's naming conventions do, so that other producers' events meet ours."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qs, unquote

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, is_url, split_name

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project
    from karhutla_dq.project.sources import Url


class DatasetName(NamedTuple):
    namespace: str
    name: str


class _Store(NamedTuple):
    scheme: str
    port: int | None = None
    schema: str | None = None
    """The usual one, in a database that has schemas."""
    parts: int = 3


_POSTGRES, _MYSQL = _Store("postgres", 5432, "public"), _Store("mysql", 3306, parts=2)
_STORES = {
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "mssql": _Store("mssql", 1433, "dbo"),
    "oracle": _Store("oracle", 1521),
    "trino": _Store("trino", 8080),
    "sc": _Store("spark", 15002),
}
_BUCKETS = ("s3", "gs")


def name_of_data(data: Any, table: str | None) -> DatasetName:
    """For a file, a frame or a URL."""
    if not isinstance(data, str | os.PathLike):
        return DatasetName("inmemory://", table or type(data).__name__)
    scheme, _, place = str(data).partition("://")
    if scheme in _BUCKETS:
        bucket, _, key = place.partition("/")
        return DatasetName(f"{scheme}://{bucket}", key.partition("?")[0])
    if scheme.partition("+")[0] == "sqlite" and place:
        return _file(place.removeprefix("/").partition("?")[0], table and ".".join(split_name(table)))
    if is_url(data):
        from karhutla_dq.project.sources import Url

        return _in_database(Url.parse(str(data)), split_name(table) if table else ())
    return _file(os.fspath(data), table)


def name_of_table(project: "Project", table: TableName) -> DatasetName:
    """A source's table has the name that it has in its own database."""
    if source := project.sources.get(table.key[0]):
        from karhutla_dq.project.sources import Url

        with suppress(ConfigError):  # The runner lacks the variable that holds its address.
            url = Url.parse(re.sub(r":\$\{\w+\}@", "@", source.url))  # It need not have the password.
            return _in_database(url, [*filter(None, [source.catalog]), table.schema, table.table])
    return DatasetName(f"karhutla://{project.settings.tenant or project.root.name}", str(table))


def _file(path: str, table: str | None) -> DatasetName:
    return DatasetName("file", str(Path(path).expanduser().absolute()) + (f"/{table}" if table else ""))


def _in_database(url: "Url", table: Sequence[str]) -> DatasetName:
    kind = url.scheme.partition("+")[0]
    store, options = _STORES.get(kind, _Store(kind)), parse_qs(url.options.lstrip("?"))
    hosts, _, path = url.place.partition("/")
    host = hosts.partition(",")[0].lower() or "localhost"
    if store.port and not re.search(r":\d+$", host):
        host = f"{host}:{options.get('port', [store.port])[0]}"
    above = [unquote(part) for part in path.split("/") if part] or options.get("service_name", [])
    if kind == "bigquery":
        return DatasetName(kind, ".".join([*[host, *above][: 3 - len(table)], *table]))
    if len(above) == 1 and (schema := url.user.upper() if kind == "oracle" else store.schema):
        above.append(schema)
    return DatasetName(f"{store.scheme}://{host}", ".".join([*above[: max(store.parts - len(table), 0)], *table]))
