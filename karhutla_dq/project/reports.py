"""config/reports.yaml"""

from typing import Annotated

from pydantic import Field, StringConstraints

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


class Reports(Strict):
    reports: dict[ReportName, Report] = {}
