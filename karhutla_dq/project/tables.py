"""config/tables.yaml"""

from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.files import Table
from karhutla_dq.project.partitions import BatchName, Partition
from karhutla_dq.project.reading import ReadOptions
from karhutla_dq.strict import Strict

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_ORIGINS = ("file", "sql", "duckdb")


class StagingTable(Strict):
    path: _Text
    table: _Text


class TableConfig(Strict):
    """With none of `file`, `sql` and `duckdb`, someone else loads the table."""

    description: str | None = None
    file: _Text | None = None
    read: ReadOptions = ReadOptions.model_construct()
    sql: _Text | None = None
    duckdb: StagingTable | None = None
    partition: Partition | None = None
    batches: dict[BatchName, _Text] = Field(default={})
    """Named slices: an SQL condition each."""

    @property
    def external(self) -> bool:
        return self.file is None and self.sql is None and self.duckdb is None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        given = [origin for origin in _ORIGINS if origin in self.model_fields_set]
        if len(given) > 1:
            raise ValueError("a table comes from one of file, sql and duckdb, not from several")
        if given and self.external:
            raise ValueError(f"{given[0]} is empty. Fill it in, or remove it if someone else loads this table")
        if "read" in self.model_fields_set and self.file is None:
            raise ValueError("read says how to read a file, and this table has no file")
        return self


class Tables(Strict):
    tables: dict[Table, TableConfig] = Field(default_factory=dict)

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
