"""config/tables.yaml: where each table comes from, its slices, its foreign keys and its quarantine."""

import re
from collections import Counter
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, StringConstraints, field_validator, model_validator

from karhutla_dq.config_files import OneOrMore, Table
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.controls.config import ControlConfig
from karhutla_dq.formats.dbt.config import DbtTable
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.column_types import ColumnType
from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.partitions import BatchName, CalendarDay, Partition, Period
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.project.trailer import Trailer
from karhutla_dq.rules.check import ColumnName
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.strict import Strict

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Columns = Annotated[tuple[ColumnName, ...], OneOrMore, Field(min_length=1)]
_DATE = re.compile(r"(?<!\$)\{date(?::([^}]+))?\}")
_ORIGINS = ("file", "sql", "duckdb")
_LOAD_KEYS = {"file", "duckdb", "read", "types", "trailer"}


class StagingTable(Strict):
    """A table that is copied from another DuckDB file, which is opened read-only."""

    path: _Text
    """The DuckDB file. The path is relative to the project, and may hold `${VARIABLE}`."""
    table: _Text
    """The table or view in that file, such as `crm.customers`."""


class Reference(Strict):
    """A foreign key: each row must have a match in another table, its parent. A key with a NULL passes."""

    columns: _Columns
    """The columns of this table that make the key."""
    table: Table
    """The parent. It may be this table itself, or another table's `_valid`."""
    to: _Columns | None = None
    """The parent's columns, in the same order. By default they have the same names."""
    severity: Literal["critical", "warning"] = "critical"
    """A `critical` failure blocks reports, and a `warning` does not."""

    @property
    def targets(self) -> tuple[str, ...]:
        return self.to or self.columns

    @model_validator(mode="after")
    def _column_for_column(self) -> Self:
        if len(self.targets) != len(self.columns):
            raise ValueError(f"columns names {len(self.columns)} and to names {len(self.targets)}: they go in pairs")
        return self


class Quarantine(Strict):
    """Splits the table into `<table>_valid` and `<table>_quarantine`, the rows that break a critical rule."""

    max_rate: float = 0.05
    """The largest share of the rows, and of each amount, that may be set aside, from 0 to 1. It holds for the whole
    table and for its newest day."""
    amounts: Annotated[tuple[ColumnName, ...], OneOrMore] | None = None
    """The columns whose share `max_rate` also bounds. By default they are those that hold decimals, and other numbers
    with a name such as `amount` or `balance`. `[]` bounds the rows alone."""

    @field_validator("max_rate", mode="before")
    @classmethod
    def _a_share(cls, rate: Any) -> Any:
        if type(rate) not in (int, float) or not 0 <= rate <= 1:
            raise ValueError("write a share from 0 to 1, as in 0.05 for 5%")
        return rate


class TableConfig(Strict):
    """A table comes from one of `file`, `sql` and `duckdb`. With none of them, another program writes it."""

    description: str | None = None
    """What the table holds. Dagster and the console show it."""
    file: _Text | None = None
    """The file, pattern or folder to load. The path is relative to the project, and may hold `${VARIABLE}`. With a
    `partition`, `{date}` or `{date:%Y%m%d}` in it gives each day a file of its own."""
    read: ReadOptions = ReadOptions.model_construct()
    """How to read `file`, where it could be read in more than one way."""
    types: dict[ColumnName, ColumnType] = Field(default={})
    """The SQL types that a load gives these columns, as in `{ balance: "DECIMAL(20,2)" }`. The others are `TINYINT` to
    `HUGEINT`, `FLOAT`, `DOUBLE`, `VARCHAR`, `BOOLEAN`, `DATE`, `TIME`, `TIMESTAMP`, `TIMESTAMPTZ` and `UUID`. A value
    that would change fails the load."""
    trailer: Trailer | None = None
    """The control totals in the last line of each file. A file that does not match them fails the load."""
    sql: _Text | None = None
    """One SELECT over other tables. The loader runs it in the warehouse to build this table."""
    duckdb: StagingTable | None = None
    """A table of another DuckDB file, to load in place of a `file`."""
    partition: Partition | None = None
    """Divides the rows into days or months, which can be loaded, validated and compared one by one."""
    schedule: Schedule | None = None
    """When the file of the day or month that has just ended is due. It needs `{date}` in `file`. By default a file is
    due as soon as its day has ended."""
    no_file_on: tuple[CalendarDay, ...] = ()
    """The days, such as holidays, for which no file is due. It needs `{date}` in `file`."""
    built_from: tuple[Table, ...] = ()
    """The tables from which another program builds this one. They too must pass before a report reads it."""
    as_built: bool = False
    """Marks a built table as a copy of one moment, such as a month's end. It then does not go stale when its inputs
    change."""
    batches: dict[BatchName, _Text] = Field(default={})
    """Named sets of rows that a checkpoint can validate alone. Each is an SQL condition, as in `jfk: origin =
    'JFK'`."""
    references: dict[_Text, Reference] = Field(default={})
    """The table's foreign keys. Each is a rule of that name, in the suite `references`."""
    quarantine: Quarantine | None = None
    """Sets bad rows aside, so that reports can go out on the rest. `true` asks for the defaults."""
    controls: dict[_Text, ControlConfig] = Field(default={})
    """Comparisons with another table, or with this table's past. Each is a rule of that name, in the suite
    `controls`."""
    _dbt: DbtTable | None = PrivateAttr(default=None)

    @property
    def dbt(self) -> DbtTable | None:
        """What dbt's manifest says of it, if it is one of dbt's tables. No file can set this."""
        return self._dbt

    def of_dbt(self, table: DbtTable) -> Self:
        config = self.model_copy()
        config._dbt = table
        vars(config).pop("load_options", None)
        return config

    @field_validator("quarantine", mode="before")
    @classmethod
    def _switch(cls, written: Any) -> Any:
        """The key alone, or `true`, asks for the defaults."""
        return {} if written is None or written is True else None if written is False else written

    @property
    def external(self) -> bool:
        return self.file is None and self.sql is None and self.duckdb is None

    @cached_property
    def load_options(self) -> dict[str, Any]:
        """The keys that say what to load and how to read it. A load under other values is another load."""
        return self.model_dump(mode="json", include=_LOAD_KEYS, exclude_defaults=True)

    @property
    def dated_files(self) -> bool:
        """Whether it has a file for each day, or for each month."""
        return bool(_DATE.search(self.file or ""))

    def file_of(self, period: Period) -> str:
        return _DATE.sub(lambda found: period.first.strftime(found[1]) if found[1] else period.label, self.file or "")

    @model_validator(mode="after")
    def _dated_files_have_a_partition(self) -> Self:
        if self.dated_files and not self.partition:
            raise ValueError("file holds {date}, so the table needs a partition, to say which rows a file replaces")
        if self.schedule and not self.dated_files:
            raise ValueError("schedule says when a day's file is due, and so needs {date} in file")
        if self.no_file_on and not self.dated_files:
            raise ValueError("no_file_on names the days that have no file, and so needs {date} in file")
        return self

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        given = [origin for origin in _ORIGINS if origin in self.model_fields_set]
        if len(given) > 1:
            raise ValueError("a table comes from one of file, sql and duckdb, not from several")
        if given and self.external:
            raise ValueError(f"{given[0]} is empty. Fill it in, or remove it if someone else loads this table")
        if self.built_from and given:
            raise ValueError(f"built_from is for a table that another program builds, and this one has {given[0]}")
        if self.as_built and (self.file or self.duckdb):
            raise ValueError("as_built is for a table that is built from others, by sql or by another program")
        if "read" in self.model_fields_set and self.file is None:
            raise ValueError("read says how to read a file, and this table has no file")
        if "trailer" in self.model_fields_set and not (self.trailer and self.file):
            raise ValueError("trailer needs a file, and the fields of its last line, as in { rows: 2 }")
        if self.trailer and self.read.skip_footer == 0:
            raise ValueError("trailer is a line below the data, and skip_footer: 0 says that there is none")
        if self.types and not (self.file or self.duckdb):
            raise ValueError(
                "types needs file or duckdb. Any other table has the types of its query or frame: cast there"
            )
        if len(set(map(fold, self.types))) < len(self.types):
            raise ValueError("types names a column twice. Names that differ only in case are one column")
        return self


class Tables(Strict):
    """Where each table comes from, and what it must agree with."""

    tables: dict[Table, TableConfig] = Field(default_factory=dict)
    """The project's tables, each under its full name."""

    @cached_property
    def split_from(self) -> dict[TableName, TableName]:
        """The source of each table that a quarantine makes."""
        return {part: name for name, config in self.tables.items() if config.quarantine for part in parts_of(name)}

    @property
    def split_parents(self) -> dict[TableName, frozenset[TableName]]:
        """What each table of a split is built from: its source, and the tables that the source's keys lead to."""
        return {
            part: frozenset([source, *(key.table for key in self.tables[source].references.values())])
            for part, source in self.split_from.items()
        }

    def config_of(self, table: TableName) -> TableConfig:
        """A table's config. The tables of a split inherit their source's partition and batches."""
        own = self.tables.get(table) or TableConfig()
        if table not in self.split_from:
            return own
        source = self.tables[self.split_from[table]]
        slicing = {"partition": own.partition or source.partition, "batches": source.batches | own.batches}
        return own.model_copy(update=slicing)

    def checked_as(self, table: TableName) -> TableName | None:
        """The source table, if this is the valid table of its split and so must pass its suites. Otherwise None."""
        source = self.split_from.get(table)
        return source if source and table == parts_of(source).valid else None

    def source_name(self, table: TableName) -> str:
        """The table's name in the monitoring views: the short name if that is unambiguous, else the full name."""
        return table.table if table in self.tables and self._monitored[table.key[2]] == 1 else str(table)

    @cached_property
    def _monitored(self) -> Counter[str]:
        return Counter(name.key[2] for name, config in self.tables.items() if config.quarantine or config.references)

    @model_validator(mode="after")
    def _splits_stand_alone(self) -> Self:
        for name, config in self.tables.items():
            if name in self.split_from and (config.quarantine or not config.external):
                raise ValueError(f"{name} is made by the quarantine of {self.split_from[name]}, and by nothing else")
            for title, key in config.references.items():
                if self.split_from.get(key.table) == name:
                    raise ValueError(f"{name} > references > {title}: {key.table} is made from this table. Name {name}")
        return self

    @field_validator("tables", mode="before")
    @classmethod
    def _each_table_once(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            return {} if tables is None else tables
        spellings: dict[TableName, str] = {}
        for name in map(str, tables):
            try:
                first = spellings.setdefault(TableName.parse(name), name)
            except ConfigError as error:
                raise ValueError(str(error)) from None
            if first != name:
                raise ValueError(f"{first} and {name} are the same table")
        # A name with nothing after it is an external table.
        return {name: {} if config is None else config for name, config in tables.items()}


def cut_circles(parents: dict[TableName, frozenset[TableName]]) -> list[list[TableName]]:
    """Finds the tables that are built from one another, and takes those links out of `parents`."""
    circles: list[list[TableName]] = []
    while True:
        try:
            TopologicalSorter(parents).prepare()
            return circles
        except CycleError as error:
            circles.append(circle := error.args[1])
            for name in circle:
                parents[name] -= set(circle)
