"""What the engine needs from a database."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from karhutla_dq.backends.deadlines import Deadline
from karhutla_dq.environment import RULE_TIMEOUT
from karhutla_dq.names import quote
from karhutla_dq.project.backends import DUCKDB
from karhutla_dq.sql.nodes import Sql

if TYPE_CHECKING:
    import pyarrow as pa

    from karhutla_dq.rules.surroundings import Surroundings

LANES = DUCKDB.lanes


class Source(Protocol):
    """Runs SELECT statements. One that the database rejects raises `QueryError`; a lost database, `DataError`."""

    is_duckdb: bool
    """True if plans may use DuckDB's own functions, and fetch a hash for each row."""

    @property
    def is_near(self) -> bool:
        """Whether it is on this machine, so that a column's text is cheap to fetch."""
        ...

    lanes: int
    """How many queries it takes at once, each from a thread of its own."""

    def interrupt(self) -> bool | None:
        """Stops the queries of those threads. True if it cannot be closed before the threads have left it."""
        ...

    def canceller(self) -> Callable[[], object]:
        """A function with which another thread stops this thread's query, and no other's."""
        ...

    def spell(self, select: Sql) -> str:
        """A tree in this database's dialect."""
        ...

    def fetch(self, sql: str) -> list[tuple[Any, ...]]: ...

    def stream(self, sql: str) -> "pa.RecordBatchReader": ...

    def columns(self, relation: str) -> dict[str, str]:
        """Each column's name and DuckDB type, in order."""
        ...

    def admit(self, sql: str) -> None:
        """Raises QueryError unless a user's statement is one SELECT that reads nothing but this database's tables."""
        ...


class QueryError(Exception):
    """The database rejected one query, and can take others. The message may quote a row's value."""

    @property
    def cause(self) -> str:
        """The message, without the SQL that the database repeats below it."""
        return str(self).partition("\n")[0]


class TimedOut(QueryError):
    """The query was stopped for its time. The message quotes no value."""


class OutOfMemory(QueryError):
    """The query needs more memory than the database may use."""


def duckdb_error(error: Exception) -> QueryError:
    """By the name that starts DuckDB's message, since an error in mid-stream has lost its class."""
    return (OutOfMemory if str(error).startswith("Out of Memory Error") else QueryError)(str(error))


@contextmanager
def query_errors() -> Iterator[None]:
    """Turns an error in mid-stream, which Arrow raises as OSError, into QueryError."""
    try:
        yield
    except OSError as error:
        raise duckdb_error(error) from None


@contextmanager
def time_limit(source: Source) -> Iterator[Callable[[], None]]:
    """Cancels this thread's query at KARHUTLA_RULE_TIMEOUT, and raises TimedOut. So does the function that it gives."""

    def check() -> None:
        if deadline.has_passed:
            raise TimedOut(f"it ran past {deadline.seconds:g} s, which {RULE_TIMEOUT.name} allows") from None

    with Deadline(source.canceller()) as deadline:
        try:
            yield check
        except Exception:  # A cancelled query fails in many ways.
            check()
            raise


def require_no_row_order(select: Sql, holder: str) -> None:
    """Raises QueryError for a rule on the order of rows. `holder` names what keeps no order."""
    from karhutla_dq.backends.remote import as_query_error
    from karhutla_dq.sql.dialects import require_no_order

    with as_query_error():
        require_no_order(select, holder)


def rows_of(source: Source, select: Sql) -> list[tuple[Any, ...]]:
    sql = source.spell(select)
    with time_limit(source):
        return source.fetch(sql)


def python_values(column: "pa.ChunkedArray") -> list[Any]:
    """An Arrow column's values, as DuckDB would give them to Python."""
    try:
        values: list[Any] = column.to_pylist()
    except (OverflowError, ValueError):  # a date that Python cannot hold, such as infinity
        import duckdb
        import pyarrow as pa

        with duckdb.connect() as connection:
            return [value for (value,) in connection.from_arrow(pa.table({"value": column})).fetchall()]
    # Arrow has no 128-bit integer, so DuckDB sends a sum of integers as a decimal.
    if str(column.type) == "decimal128(38, 0)":
        return [None if value is None else int(value) for value in values]
    return values


class LongRows(str):
    """A SELECT whose rows may hold whole documents. A source that can choose sends few of them in a batch."""


def batches(source: Source, select: Sql, *, long_rows: bool = False) -> Generator["pa.RecordBatch", None, None]:
    sql = source.spell(select)
    with time_limit(source) as check, query_errors():
        for batch in source.stream(LongRows(sql) if long_rows else sql):
            check()
            yield batch


@dataclass(frozen=True)
class HashedFile:
    name: str
    """Its path below the folder that the user named."""
    size: int
    sha256: str | None
    version: str | None = None
    """A lake table's version, or an object's ETag."""


@dataclass(frozen=True)
class Counts:
    """What a frame knows of itself with no scan."""

    relation: str
    """They hold for this relation, and for no slice of it."""
    rows: int
    present: Mapping[str, int]
    """For some columns, how many values are not NULL."""


@dataclass(frozen=True)
class Dataset:
    """The rows to validate."""

    source: Source
    relation: str
    """SQL that can follow FROM: a quoted name, a table function or a subquery in brackets."""
    label: str
    """What the user calls it. Never holds a password."""
    typed: bool = True
    """False when the types were inferred from text or cells, where one bad value turns a number column into text."""
    types: Mapping[str, str] | None = None
    """Its columns, if they are known without asking the source."""
    files: tuple[HashedFile, ...] = ()
    """The files that the rows come from. Only a load hashes them."""
    tied_out: tuple[str, ...] = ()
    """What each file's trailer was found to match, in names and with no value."""
    loaded: bool = False
    """True for a table of the warehouse itself, whose DECIMAL columns may have been read from text."""
    zones: Callable[[], Mapping[str, str]] = dict
    """Gives the time zones that the data names, by folded column. A database names none, and keeps instants in UTC."""
    surroundings: "Surroundings | None" = None
    """For a project's table: the other tables and the earlier figures that its controls compare with."""
    counts: Counts | None = None


def uncollated(relation: str, types: Mapping[str, str], *, has_default: bool = False) -> str:
    """The relation with its collations removed. Under NOCASE, a set or a regex would let "A" pass for "a"."""
    # Only a named collation overrides a connection's default, but it cannot be joined with a column that has another.
    plain = '{0} COLLATE "binary" AS {0}' if has_default else "decode(encode({0})) AS {0}"
    columns = [plain.format(quote(name)) if kind == "VARCHAR" else quote(name) for name, kind in types.items()]
    return f"(SELECT {', '.join(columns)} FROM {relation})"
