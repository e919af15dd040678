"""config/tables.yaml: where each table comes from, its slices, its foreign keys and its quarantine."""

import re
from collections import Counter
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from karhutla_dq.config_files import OneOrMore, Table
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.controls.config import ControlConfig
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
    path: _Text
    table: _Text


class Reference(Strict):
    """A foreign key."""

    columns: _Columns
    table: Table
    to: _Columns | None = None
    severity: Literal["critical", "warning"] = "critical"

    @property
    def targets(self) -> tuple[str, ...]:
        return self.to or self.columns

    @model_validator(mode="after")
    def _column_for_column(self) -> Self:
        if len(self.targets) != len(self.columns):
            raise ValueError(f"columns names {len(self.columns)} and to names {len(self.targets)}: they go in pairs")
        return self


class Quarantine(Strict):
    max_rate: float = 0.05
    amounts: Annotated[tuple[ColumnName, ...], OneOrMore] | None = None
    """The columns whose share `max_rate` also bounds. By default, those that hold decimals."""

    @field_validator("max_rate", mode="before")
    @classmethod
    def _a_share(cls, rate: Any) -> Any:
        if type(rate) not in (int, float) or not 0 <= rate <= 1:
            raise ValueError("write a share from 0 to 1, as in 0.05 for 5%")
        return rate


class TableConfig(Strict):
    """With none of `file`, `sql` and `duckdb`, someone else loads the table."""

    description: str | None = None
    file: _Text | None = None
    read: ReadOptions = ReadOptions.model_construct()
    types: dict[ColumnName, ColumnType] = Field(default={})
    """The types that a load gives these columns. A value that would change fails the load."""
    trailer: Trailer | None = None
    """The control totals in the last line of each file. A file that does not match them fails the load."""
    sql: _Text | None = None
    duckdb: StagingTable | None = None
    partition: Partition | None = None
    schedule: Schedule | None = None
    """When each day's or month's file is due."""
    no_file_on: tuple[CalendarDay, ...] = ()
    """Days, such as holidays, for which no file is due."""
    built_from: tuple[Table, ...] = ()
    """For a table that another program builds: the tables that it builds it from."""
    as_built: bool = False
    """A copy as of its build, such as a month's end. It does not go stale when its inputs move on."""
    batches: dict[BatchName, _Text] = Field(default={})
    """Named slices: an SQL condition each."""
    references: dict[_Text, Reference] = Field(default={})
    quarantine: Quarantine | None = None
    controls: dict[_Text, ControlConfig] = Field(default={})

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
    tables: dict[Table, TableConfig] = Field(default_factory=dict)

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
