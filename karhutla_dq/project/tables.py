"""config/tables.yaml"""

from typing import Self

from pydantic import model_validator

from karhutla_dq.project.files import Table
from karhutla_dq.project.reading import ReadOptions
from karhutla_dq.strict import Strict


class StagingTable(Strict):
    path: str
    table: str


class TableConfig(Strict):
    """With none of `file`, `sql` and `duckdb`, someone else loads the table."""

    description: str | None = None
    file: str | None = None
    read: ReadOptions = ReadOptions()
    sql: str | None = None
    duckdb: StagingTable | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.file, self.sql, self.duckdb)) > 1:
            raise ValueError("a table comes from one of file, sql and duckdb, not from several")
        return self


class Tables(Strict):
    tables: dict[Table, TableConfig] = {}
