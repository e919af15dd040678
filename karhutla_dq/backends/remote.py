"""What all engines that rules are pushed down to have in common."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.project.sources import Engine, Url
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.sql.dialects import Dialect, RemoteTable
from karhutla_dq.sql.nodes import BATCH, CONDITION, Literal, OtherTable, Sql, Untranslatable

if TYPE_CHECKING:
    from karhutla_dq.sql.remote_select import Statement

_DOTTED = re.compile(r'"(?:[^"]|"")+"(?:\."(?:[^"]|"")+")+')


class Fingerprint(NamedTuple):
    snapshot_id: str
    rows: int


class View(NamedTuple):
    sql: str
    home: tuple[str, ...]
    """What its unqualified names lack."""


class Unreachable(DataError):
    """The database did not answer, or has stopped answering."""


@contextmanager
def of_one_rule() -> Iterator[None]:
    """A mistake in a rule's SQL leaves the other rules their results. A lost database does not."""
    try:
        yield
    except Unreachable:
        raise
    except (DataError, Untranslatable) as error:
        raise QueryError(str(error)) from None


def driver(module: str, extra: str, url: Url) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise ConfigError(f"{url} needs a driver that is not installed: pip install 'karhutla-dq[{extra}]'") from None


class RemoteSource:
    """One read-only connection. A subclass gives the methods that raise NotImplementedError here."""

    is_duckdb = False
    is_near = False
    lanes = 1
    takes_rules = True
    """Whether they can be pushed down to it."""
    engine: ClassVar[Engine]
    dialect: ClassVar[type[Dialect]]

    def __init__(self, url: Url) -> None:
        self.url = url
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

    def _connect(self) -> None:
        raise NotImplementedError

    def _run(self, sql: str) -> pa.RecordBatchReader:
        raise NotImplementedError

    def _recover(self) -> None:
        """After a failed query. Raises if the connection is gone."""
        raise NotImplementedError

    def _find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        raise NotImplementedError

    def _fingerprint_sql(self, table: RemoteTable) -> str:
        """The number of rows, and the sum of their hashes."""
        raise NotImplementedError

    def _denied(self, functions: Collection[str]) -> Collection[str]:
        """Those that could write or, in a catalog, read a table unseen."""
        raise NotImplementedError

    def table_names(self) -> list[str]:
        raise NotImplementedError

    def view(self, table: RemoteTable) -> View | None:
        raise NotImplementedError

    def interrupt(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def unnamed_tables(self) -> list[str]:
        """Those that queries have read though nobody asked for them by name, where the engine can tell."""
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def spell(self, select: Sql) -> str:
        for other in (node.text for node in select.walk() if isinstance(node, OtherTable)):
            self._leaves[other] = self._placed(other, lambda table: table.select(table.columns))
        with of_one_rule():
            return self.dialect(select, self._leaf).statement()

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self.asking():
            return list(zip(*map(self._values, self._run(sql).read_all().columns), strict=True))

    def stream(self, sql: str) -> pa.RecordBatchReader:
        def batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
            with self.asking():
                yield from reader

        with self.asking():
            reader = self._run(str(sql))  # ADBC takes no subclass of str
        return pa.RecordBatchReader.from_batches(reader.schema, batches(reader))

    def columns(self, relation: str) -> dict[str, str]:
        if not isinstance(table := self._leaf(relation), RemoteTable):
            raise QueryError(f"{relation} is not a table of {self.url}")
        return {name: column.type for name, column in table.columns.items()}

    def admit(self, sql: str) -> None:
        placed = self._placed(sql, lambda table: table.sql)
        # A tree holds a statement bare or in brackets, and of one that stands for a condition, only that.
        bare, placed = (text.removeprefix(CONDITION) if sql.endswith("\n") else text for text in (sql, placed))
        self._leaves |= dict.fromkeys([f"({bare}\n)", f"({bare})"], f"({placed}\n)") | {bare: placed}

    def _placed(self, sql: str, spell: Callable[[RemoteTable], str]) -> str:
        with of_one_rule():
            statement = self.checked(sql)
            return statement.with_tables(lambda at: BATCH if at.parts == (BATCH,) else spell(self.require(at.parts)))

    def checked(self, sql: str) -> "Statement":
        from karhutla_dq.sql.remote_select import read_statement
        from karhutla_dq.sql.select import ForbiddenSQL

        statement = read_statement(sql, self.engine)
        if statement.calls and (denied := self._denied(statement.calls)):
            raise ForbiddenSQL(
                f"The function {min(denied)} is not allowed, since it can do more than read these tables"
            )
        return statement

    def find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        """By its name in the project if this is a catalog, and else by its name on the engine."""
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
        """By their names in the project."""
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
        return Dataset(self, table.sql, label, types=self.columns(table.sql))

    def fingerprint(self, name: TableName) -> Fingerprint:
        """Reads the whole table. The order of its rows does not count."""
        table = self.require(name.parts)
        ((rows, hashes),) = self.fetch(self._fingerprint_sql(table))
        columns = [(column, about.native) for column, about in table.columns.items()]
        return Fingerprint(digest_of([self.engine, name.key, columns, rows, int(hashes or 0)]), rows)

    @contextmanager
    def asking(self) -> Iterator[None]:
        """An error is the query's only if the connection still answers after it."""
        try:
            yield
        except (QueryError, DataError):
            raise
        except Exception as error:
            try:
                self._recover()
            except Exception:
                raise Unreachable(f"The connection to {self.url} was lost: {self._cause(error)}") from None
            raise QueryError(self._cause(error)) from None

    def _cause(self, error: Exception) -> str:
        return first_line(self.url, error)

    def _values(self, column: pa.ChunkedArray) -> list[Any]:
        values: list[Any] = column.to_pylist()
        # No engine sends a 128-bit integer, so a sum of integers comes as a decimal.
        if pa.types.is_decimal(column.type) and column.type.scale == 0:
            return [None if value is None else int(value) for value in values]
        return values

    def _leaf(self, text: str) -> RemoteTable | str | None:
        if text not in self._leaves and _DOTTED.fullmatch(text):
            with of_one_rule():
                self._leaves[text] = self.require(split_name(text))
        return self._leaves.get(text)


def first_line(url: Url, error: BaseException) -> str:
    return url.without_secrets(str(error)).strip().partition("\n")[0][:500] or type(error).__name__


def duckdb_type(native: str, names: Mapping[str, str]) -> str | None:
    """A decimal keeps its precision and scale."""
    if sized := re.fullmatch(r"(?:numeric|decimal)\((\d+), ?(\d+)\)", native):
        return f"DECIMAL({sized[1]},{sized[2]})"
    return names.get(native.partition("(")[0].partition("<")[0].partition(" ")[0])
