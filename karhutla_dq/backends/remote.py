"""The base of the back ends that run rules on a database server."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pyarrow as pa

from karhutla_dq.backends.catalog import Cancelled, Catalog, ConnectionLost, Unreachable, Version, View
from karhutla_dq.backends.source import Dataset, QueryError, python_values
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.project.sources import SourceConfig, Url
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.sql.dialects import Dialect, RemoteTable
from karhutla_dq.sql.nodes import BATCH, CONDITION, Literal, OtherTable, Sql, Untranslatable

if TYPE_CHECKING:
    from karhutla_dq.sql.remote_select import Statement

_DOTTED = re.compile(r'"(?:[^"]|"")+"(?:\."(?:[^"]|"")+")+')


@contextmanager
def as_query_error() -> Iterator[None]:
    """Turns a mistake in one rule's SQL into a QueryError, so that the other rules still run."""
    try:
        yield
    except Unreachable:
        raise
    except (DataError, Untranslatable) as error:
        raise QueryError(str(error)) from None


def driver(module: str, extra: str, url: Url) -> ModuleType:
    """Imports a database's driver, or says which extra installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(f"{url} needs a driver that is not installed: pip install 'karhutla-dq[{extra}]'") from None


class RemoteSource(Catalog):
    """One read-only connection, which is both a `Source` for the engine and, once `open` names it, a catalog."""

    is_duckdb = False
    is_near = False
    dialect: ClassVar[type[Dialect]]

    def __init__(self, url: Url) -> None:
        self.url = url
        self.backend = url.backend
        self.lanes = self.backend.lanes
        self.pushes_down = self.backend.pushes_down
        """`_connect` turns it off if this one server cannot run rules."""
        self.catalog: str | None = None
        """Its name in a project, if it is one of the project's catalogs. Tables are then named in three parts."""
        self.prefix: tuple[str, ...] = ()
        """What that catalog is called on the engine."""
        self._found: dict[tuple[str, ...], RemoteTable | None] = {}
        self._leaves: dict[str, RemoteTable | str] = {}
        try:
            self._connect()
        except ConfigError:
            raise
        except Exception as error:  # each driver has its own
            raise Unreachable(f"{url} cannot be reached: {self._cause(error)}", code=Code.UNREACHABLE) from None

    @classmethod
    def open(cls, name: str, config: SourceConfig) -> Self:
        place = f"config/sources.yaml: {name}"
        url = Url.parse(config.url, place)
        if config.catalog and url.backend.default_catalog is None:
            raise ConfigError(f"{place}: {cls.dialect.name} takes no catalog. Name the database in the url")
        source = cls(url)
        if not source.pushes_down:
            source.close()
            raise ConfigError(f"{place}: {url} does not run DuckDB in UTC, so it cannot be a catalog")
        source.catalog = name
        source.prefix = (config.catalog,) if config.catalog else url.backend.default_catalog or ()
        return source

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _run(self, sql: str) -> pa.RecordBatchReader: ...

    @abstractmethod
    def _recover(self) -> None:
        """Readies the connection for the next query after one has failed. Raises if the connection is gone."""

    @abstractmethod
    def _find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        """Looks a table up by its name on the engine."""

    @abstractmethod
    def _fingerprint_sql(self, table: RemoteTable) -> str:
        """A SELECT of the number of rows, and the sum of their hashes."""

    @abstractmethod
    def _denied(self, functions: Collection[str]) -> Collection[str]:
        """Which of these functions could write or, in a catalog, read a table that the gate has not seen."""

    @abstractmethod
    def table_names(self) -> list[str]: ...

    def canceller(self) -> Callable[[], object]:
        return self.interrupt

    def spell(self, select: Sql) -> str:
        for other in (node.text for node in select.walk() if isinstance(node, OtherTable)):
            self._leaves[other] = self._with_engine_names(other, lambda table: table.select(table.columns))
        with as_query_error():
            return self.dialect(select, self._leaf).statement()

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self._driver_errors():
            return list(zip(*map(self._values, self._run(sql).read_all().columns), strict=True))

    def stream(self, sql: str) -> pa.RecordBatchReader:
        def batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
            with self._driver_errors():
                yield from reader

        with self._driver_errors():
            reader = self._run(str(sql))  # ADBC takes no subclass of str
        return pa.RecordBatchReader.from_batches(reader.schema, batches(reader))

    def columns(self, relation: str) -> dict[str, str]:
        if not isinstance(table := self._leaf(relation), RemoteTable):
            raise QueryError(f"{relation} is not a table of {self.url}")
        return table.types

    def admit(self, sql: str) -> None:
        placed = self._with_engine_names(sql, lambda table: table.sql)
        # A tree holds a statement bare or in brackets, and of one that stands for a condition, only that.
        bare, placed = (text.removeprefix(CONDITION) if sql.endswith("\n") else text for text in (sql, placed))
        self._leaves |= dict.fromkeys([f"({bare}\n)", f"({bare})"], f"({placed}\n)") | {bare: placed}

    def _with_engine_names(self, sql: str, spell: Callable[[RemoteTable], str]) -> str:
        with as_query_error():
            statement = self.checked(sql)
            return statement.with_tables(lambda at: BATCH if at.parts == (BATCH,) else spell(self.require(at.parts)))

    def checked(self, sql: str) -> "Statement":
        from karhutla_dq.sql.remote_select import read_statement
        from karhutla_dq.sql.select import ForbiddenSQL

        statement = read_statement(sql, self.backend.grammar)
        if statement.calls and (denied := self._denied(statement.calls)):
            raise ForbiddenSQL(
                f"The function {min(denied)} is not allowed, since it can do more than read these tables"
            )
        return statement

    def find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        """Takes the name in the project if this is a catalog, and otherwise the name on the engine."""
        if self.catalog is not None:
            if len(parts) != 3 or fold(parts[0]) != self.catalog:
                raise DataError(
                    f"{'.'.join(parts)} is not in {self.catalog}, and one query cannot read two sources."
                    f" A table of {self.catalog} is written {self.catalog}.schema.table"
                )
            parts = (*self.prefix, *map(fold, parts[1:]))
        if parts not in self._found:
            self._found[parts] = table = self._find(parts)
            self._leaves |= {table.sql: table} if table else {}
        return self._found[parts]

    def require(self, parts: tuple[str, ...]) -> RemoteTable:
        if table := self.find(parts):
            return table
        names = self.table_names()
        hint = did_you_mean(".".join(parts[-2:]), names) or did_you_mean(parts[-1], [n.split(".")[-1] for n in names])
        raise DataError(f"{self.catalog or self.url} has no table {'.'.join(parts)!r}.{hint}", code=Code.BAD_CONFIG)

    def tables_in_view(self, name: TableName) -> list[TableName]:
        sql, home = self.view(self.require(name.parts)) or View("SELECT 1", ())
        tables = []
        for at in self.checked(sql).mentions:
            *catalog, schema, table = (*home[: len(home) + 1 - len(at.parts)], *at.parts)
            if tuple(map(fold, catalog)) != tuple(map(fold, self.prefix)):
                raise DataError(f"The view {name} reads {'.'.join(at.parts)}, which is outside {self.catalog}")
            tables.append(TableName(name.catalog, schema, table))
        return tables

    def literal(self, value: Any) -> str:
        return self.spell(Literal(value))

    def dataset(self, table: RemoteTable, label: str) -> Dataset:
        return Dataset(self, table.sql, label, types=table.types)

    def version(self, name: TableName) -> Version:
        """A fingerprint, for which the whole table is read. The order of its rows does not count."""
        table = self.require(name.parts)
        ((rows, hashes),) = self.fetch(self._fingerprint_sql(table))
        columns = [(column, about.native) for column, about in table.columns.items()]
        return Version(digest_of([self.backend.name, name.key, columns, rows, int(hashes or 0)]), rows)

    @contextmanager
    def _driver_errors(self) -> Iterator[None]:
        """Turns a driver's error into QueryError if the connection still answers, and into ConnectionLost if not."""
        try:
            yield
        except (QueryError, DataError):
            raise
        except Exception as error:
            try:
                self._recover()
            except Exception:
                raise ConnectionLost(self.url, self._cause(error)) from None
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Exception:
        """What a failed query raises, on a connection that still answers."""
        return Cancelled(self.url) if self._was_cancelled(error) else QueryError(self._cause(error))

    @abstractmethod
    def _was_cancelled(self, error: Exception) -> bool:
        """True if the server stopped the query for a reason that says nothing of its SQL or its rows."""

    def _cause(self, error: Exception) -> str:
        return first_line(self.url, error)

    def _values(self, column: pa.ChunkedArray) -> list[Any]:
        values = python_values(column)
        # No engine sends a 128-bit integer, so a sum of integers comes as a decimal.
        if pa.types.is_decimal(column.type) and column.type.scale == 0:
            return [None if value is None else int(value) for value in values]
        return values

    def _leaf(self, text: str) -> RemoteTable | str | None:
        if text not in self._leaves and _DOTTED.fullmatch(text):
            with as_query_error():
                self._leaves[text] = self.require(split_name(text))
        return self._leaves.get(text)


def first_line(url: Url, error: BaseException) -> str:
    return url.without_secrets(str(error)).strip().partition("\n")[0][:500] or type(error).__name__


def duckdb_type(native: str, names: Mapping[str, str]) -> str | None:
    """DuckDB's name for an engine's type, from `names`. A decimal keeps its precision and scale."""
    if sized := re.fullmatch(r"(?:numeric|decimal)\((\d+), ?(\d+)\)", native):
        return f"DECIMAL({sized[1]},{sized[2]})"
    return names.get(native.partition("(")[0].partition("<")[0].partition(" ")[0])
