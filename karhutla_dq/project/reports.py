"""config/reports.yaml"""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from karhutla_dq.project.files import Table
from karhutla_dq.strict import Strict

# A report's name is also a folder in the archive and a Dagster asset key.
ReportName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$")]


class Assert(Strict):
    name: str
    sql: str


class Report(Strict):
    description: str | None = None
    roles: tuple[str, ...] = Field(default=("reporter",), min_length=1)
    sql: str
    requires: tuple[Table, ...] = ()
    asserts: tuple[Assert, ...] = ()
    auto: bool = False
    """Issued as soon as its gate opens, once for the same snapshots."""

    @property
    def queries(self) -> tuple[str, ...]:
        return self.sql, *(check.sql for check in self.asserts)

    @model_validator(mode="after")
    def _asserts_are_named_apart(self) -> Self:
        if len({check.name for check in self.asserts}) < len(self.asserts):
            raise ValueError("two asserts have the same name: give each its own")
        return self


class Reports(Strict):
    reports: dict[ReportName, Report] = Field(default={})
