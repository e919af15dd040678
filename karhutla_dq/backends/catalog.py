"""What a back end gives so that its tables can be gated. The warehouse and the runner use nothing else of it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import Code, DataError
from karhutla_dq.names import TableName
from karhutla_dq.project.backends import Backend
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.sql.dialects import RemoteTable

if TYPE_CHECKING:
    import pyarrow as pa

    from karhutla_dq.sql.remote_select import Statement


class Version(NamedTuple):
    """What a verdict is bound to. The id changes whenever the table's rows or columns do."""

    snapshot_id: str
    rows: int


class View(NamedTuple):
    sql: str
    home: tuple[str, ...]
    """The catalog and schema in which its unqualified names are looked up."""


class Unreachable(DataError):
    """The database did not answer."""

    code = Code.UNREACHABLE


class ConnectionLost(Unreachable):
    """The database stopped answering. The driver's last error may be a query's, and so may quote a row."""

    def __init__(self, database: object, cause: str) -> None:
        super().__init__(database, cause)

    def __str__(self) -> str:
        return f"{self.public}: {self.args[1]}"

    @property
    def public(self) -> str:
        return f"The connection to {self.args[0]} was lost"


class Cancelled(Unreachable):
    """The database stopped a statement. That is no verdict on a rule, so the validation ends and can be tried again."""

    def __str__(self) -> str:
        causes = "by a time-out of its own, an administrator, a lock, or a lack of resources"
        return f"A statement on {self.args[0]} was cancelled: {causes}. Try again"


class LastWrite(NamedTuple):
    """What an engine can tell of the latest write to a table."""

    mark: str
    """It changes when the rows are written again, even to the same values."""
    age: int | None = None
    """Of two tables on one connection, the one that was written later has the lower age. None if unknown."""


class Catalog(ABC):
    """One read-only connection to a source of config/sources.yaml. Tables go by their full names in the project."""

    backend: Backend

    @classmethod
    @abstractmethod
    def open(cls, name: str, config: SourceConfig) -> Self:
        """Connects to the source that the project calls `name`."""

    @abstractmethod
    def find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        """The table or view of that name, if there is one."""

    @abstractmethod
    def require(self, parts: tuple[str, ...]) -> RemoteTable:
        """Like `find`, but raises DataError if there is none."""

    @abstractmethod
    def version(self, name: TableName) -> Version:
        """Identifies the table's contents, in the way that the back end's `binding` names."""

    @abstractmethod
    def dataset(self, table: RemoteTable, label: str) -> Dataset:
        """The table's rows, on whichever engine runs its rules."""

    @abstractmethod
    def checked(self, sql: str) -> "Statement":
        """Parses a user's SELECT. Raises DataError if it could do more than read the tables that it names."""

    @abstractmethod
    def literal(self, value: Any) -> str:
        """A report parameter's value, as SQL."""

    @abstractmethod
    def stream(self, sql: str) -> "pa.RecordBatchReader":
        """Runs a checked SELECT whose tables are written as their `RemoteTable.sql`."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stops its queries, from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def last_write(self, name: TableName) -> LastWrite:
        """An engine that can tell nothing more marks a write only by a change of the table's version."""
        return LastWrite(self.version(name).snapshot_id)

    def view(self, table: RemoteTable) -> View | None:
        """The view's definition, or None for a table."""
        return None

    def tables_in_view(self, name: TableName) -> list[TableName]:
        """The tables and views that a view reads directly. A back end whose `view` finds any must give this."""
        raise NotImplementedError

    def unnamed_tables(self) -> list[str]:
        """The tables that queries read though nobody asked for them by name, where the engine can tell."""
        return []

    def is_pinned(self, name: TableName) -> bool:
        """True if this connection sees the same rows of the table for as long as it is open."""
        return self.backend.transactional and not self.require(name.parts).is_foreign

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
