"""Where a table's contents came from, and the actions with which a loader makes its declared loads."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, StringConstraints

from karhutla_dq.config_files import Table
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.partitions import Period
from karhutla_dq.protocol.actions import Action, Count, Done, Reply
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.strict import Strict

DeclaredKind = Literal["file", "duckdb", "sql", "split", "unknown"]
"""A load that config/tables.yaml declares. `unknown` stands for contents from before origins were recorded."""
AdHocKind = Literal["ingest", "create", "insert", "update", "delete", "truncate", "merge", "alter", "rename"]


def _day(label: str) -> str:
    try:
        return Period.parse(label).label
    except ConfigError:
        raise ValueError("write a day or a month, as in 2024-01-31 or 2024-01") from None


Day = Annotated[str, AfterValidator(_day)]
"""The label of a day, or of a month for a table that has a file for each month."""


class LoadedFile(Strict):
    name: Annotated[str, StringConstraints(max_length=4096)]
    size: Count
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")] | None = None
    version: Annotated[str, StringConstraints(max_length=1024)] | None = None
    """For what has a version of its own, such as a lake table or an object in S3."""


class LakeVersion(Reply):
    """The exact version of a Delta or Iceberg table."""

    format: Literal["delta", "iceberg"]
    table_id: str
    version: str
    """Delta's version number, or Iceberg's snapshot id and schema id, as in `812734/2`."""
    columns: dict[str, str]


class LoadClaim(Strict):
    """What a loader says of the rows that it ingests. It goes, as JSON, in the ingest option `karhutla.load`."""

    files: tuple[LoadedFile, ...] = Field(default=(), max_length=100_000)
    options: dict[str, Any] = Field(default={})
    """The keys of config/tables.yaml that said what to read and how: `TableConfig.load_options`."""
    day: Day | None = None
    tied_out: tuple[Annotated[str, StringConstraints(max_length=300)], ...] = Field(default=(), max_length=1000)
    """What the files' own control totals were found to match, in names and with no value."""
    inputs: dict[Table, str] = Field(default={})
    """For rows that a program computed: the snapshot of each table that it read."""


class Write(Reply):
    """One write to one table. Ad-hoc SQL may hold values, so only its kind is kept."""

    id: str
    kind: DeclaredKind | AdHocKind
    by: str | None = None
    at: datetime | None = None
    rows: int | None = None
    sql: str | None = None
    views: dict[Table, str] = Field(default={})
    """The id of each view that a declared load read through, or that `built_from` led through at the last build."""
    reads_system_table: bool = False
    files: tuple[LoadedFile, ...] = ()
    options: dict[str, Any] = Field(default={})
    day: str | None = None
    tied_out: tuple[str, ...] = ()
    set_aside: int | None = None
    """For a split, how many rows went into quarantine."""


class LoadFault(Reply):
    """How a table's contents fall short of what config/tables.yaml declares: stale, edited or incomplete."""

    table: Table
    snapshot_id: str
    reason: Reason
    cause: str
    """For missing or failed days, the words that come before their list."""
    days: tuple[str, ...] = ()
    not_due: bool = False
    """True for days that have ended, but whose files the schedule does not expect yet."""
    undeclared: bool = False
    """True if no load can mend it, since config/tables.yaml no longer has the table."""


class Built(Reply):
    rows: int


class BuildTable(Strict, Action[Built]):
    """Builds a table from its `sql` in config/tables.yaml, and records what that read."""

    action: ClassVar = "dq_build"
    needs: ClassVar = "write, and read on its inputs"

    table: Table


class BeginLoad(Strict, Action[Done]):
    """Marks a table, or one of its days, as `incomplete` until an ingest with `karhutla.load` has loaded it."""

    action: ClassVar = "dq_begin_load"
    needs: ClassVar = "write"

    table: Table
    days: tuple[Day, ...] = Field(default=(), max_length=100_000)


class TableLoads(Reply):
    table: Table
    snapshot_id: str | None
    """None if the table does not exist."""
    load: Write | None
    """The declared load that last replaced it whole."""
    days: dict[str, Write]
    """The latest load of each day, if the request asked for them."""
    faults: list[LoadFault]
    """Less what is waived."""
    waivers: tuple[Waiver, ...] = ()
    """Those that cover its edit or its missing days."""
    inputs: list[Table]
    """The base tables that its declaration builds it from, through any views."""
    volatile: bool
    """True if its SQL, or a view that it reads, reads the clock or a system table, or is random."""
    state: TableState | None = None
    """What `dq_table` gives, if the request asked for it and the table exists."""


class Loads(Reply):
    tables: list[TableLoads]


class DescribeLoads(Strict, Action[Loads]):
    """Tells how each table was loaded, and whether it is `stale`, `edited` or `incomplete`."""

    action: ClassVar = "dq_loads"
    needs: ClassVar = "read"

    tables: list[Table] = Field(max_length=10_000)
    with_days: bool = False
    with_state: bool = False
