"""The DuckDB session that a config's `database_setup` prepares."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from zoneinfo import ZoneInfo

import duckdb

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.names import did_you_mean, fold, quote
from karhutla_dq.readers.scratch import scratch_database

_VARIABLE = r"\$\{([A-Za-z_]\w*)\}"
_PIECES = re.compile(rf"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|{_VARIABLE}""", re.DOTALL)
_ATTACHING = re.compile(r"\s*(ATTACH|INSTALL|LOAD|USE)\b", re.IGNORECASE)


class MissingTable(DataError):
    """A check's table does not exist. Koality reports this as `table_exists`."""


def with_variables(setup: str, variables: Mapping[str, str]) -> str:
    """Fills in each ${NAME}. Between quotes the value is escaped, and elsewhere it is pasted in as SQL."""

    def piece(found: re.Match[str]) -> str:
        def value(variable: re.Match[str]) -> str:
            if (name := variable[1]) not in variables:
                how = f"pass -dsv {name}=VALUE, or list it in DATABASE_SETUP_VARIABLES"
                raise ConfigError(f"database_setup needs the variable {name}: {how}.{did_you_mean(name, variables)}")
            return variables[name].replace(mark, mark * 2) if mark in "'\"" else variables[name]

        mark = found[0][0]
        return found[0] if mark in "-/" else re.sub(_VARIABLE, value, found[0])

    return _PIECES.sub(piece, setup)


def first_line(error: Exception) -> str:
    """An error's first line. The later lines quote the statement, which may hold a secret."""
    return str(error).partition("\n")[0]


class Database(DuckDBSource):
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, accessor: str, show: Callable[[str], None] | None, *, private: bool
    ) -> None:
        ((in_use,),) = connection.execute("SELECT current_database()").fetchall()
        super().__init__(connection, private=private, home=in_use)
        self._show = show
        self._accessor = accessor
        listed = connection.execute("SELECT database_name, type, path FROM duckdb_databases() WHERE NOT internal")
        databases = listed.fetchall()
        self._kinds = {fold(name): kind for name, kind, _ in databases}
        self.paths: dict[str, str | None] = {name: path for name, _, path in databases}
        if accessor and fold(accessor) not in self._kinds:
            hint = did_you_mean(accessor, self.paths) or f" It has: {', '.join(self.paths)}."
            raise ConfigError(f"database_accessor is {accessor!r}, and database_setup attaches no such database.{hint}")

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        if self._show:
            self._show(sql)
        return super().fetch(sql)

    def admit(self, sql: str) -> None:
        """Allows every query, since the config's `database_setup` can already run any SQL."""

    @property
    def zone(self) -> ZoneInfo:
        ((name,),) = self.connection.execute("SELECT current_setting('TimeZone')").fetchall()
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError):
            raise ConfigError(f"database_setup sets the time zone {name!r}: use a name like Asia/Jakarta") from None

    def relations(self, name: str) -> list[str]:
        """The quoted names to try for a table: split at its dots, and then whole, as Koality reads it."""
        parts, prefix = name_parts(name), (self._accessor,) if self._accessor else ()
        if len(parts) > 1 and fold(parts[0]) in self._kinds:
            qualified = parts
        elif len(parts) == 3 and self._kinds.get(fold(self._accessor)) == "bigquery":
            qualified = (*prefix, *parts[1:])  # project.dataset.table
        else:
            qualified = (*prefix, *parts)[-3:]
        whole = [(*prefix, name)] if len(parts) > 1 else []
        return [".".join(map(quote, each)) for each in (qualified, *whole)]

    def dataset(self, name: str) -> Dataset:
        causes = []
        for relation in self.relations(name):
            try:
                described = self.connection.execute(f"DESCRIBE SELECT * FROM {relation}").fetchall()
                return Dataset(self, relation, name, types={row[0]: row[1] for row in described})
            except (duckdb.CatalogException, duckdb.BinderException) as error:
                causes.append(" ".join(str(error).partition("\n\n")[0].split()))
            except duckdb.Error as error:
                raise DataError(f"{name} cannot be read: {first_line(error)}") from None
        raise MissingTable(causes[0])


@contextmanager
def open_database(setup: str, accessor: str, show: Callable[[str], None] | None = None) -> Iterator[Database]:
    with scratch_database() as (connection, _):
        connection.execute("SET autoload_known_extensions = true; SET allow_persistent_secrets = true")
        statement, only_attaches = None, True
        try:
            for statement in connection.extract_statements(setup):
                connection.execute(statement)
                only_attaches &= bool(_ATTACHING.match(statement.query))
        except duckdb.Error as error:
            cause = first_line(error)
            if (statement and statement.type == duckdb.StatementType.LOAD) or "extension" in cause.lower():
                raise DataError(
                    f"database_setup needs a DuckDB extension that is not installed for DuckDB {duckdb.__version__}. "
                    f"Install it on this machine, or export the tables to DuckDB or Parquet. DuckDB says: {cause}"
                ) from None
            raise DataError(f"database_setup failed: {cause}") from None
        # Parallel queries need further sessions, which would lack this one's settings and temporary tables.
        only_attaches &= connection.execute("SELECT current_schema()").fetchall() == [("main",)]
        yield Database(connection, accessor, show, private=only_attaches)
