"""config/reports.yaml: each report's query, parameters and asserts."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from karhutla_dq.config_files import Duration, Table
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.project.delivery import Target
from karhutla_dq.project.parameters import Parameter, ParameterName
from karhutla_dq.project.workbooks import NumberFormat, SheetName, require_distinct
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
    parameters: dict[ParameterName, Parameter] = Field(default={})
    copies: tuple[Literal["csv", "xlsx"], ...] = ()
    """The same rows in these formats too, beside the Parquet file."""
    sheets: dict[SheetName, str] = Field(default={}, max_length=100)
    """More queries, each a sheet of the workbook and a Parquet file."""
    formats: dict[str, NumberFormat] = Field(default={})
    """Excel's number format for each of these columns, in any sheet."""
    keep_inputs: Duration | None = None
    """How long the tables behind each run are kept, so that it can be re-performed."""
    allow_row_filters: bool = False
    """An issuer who sees only some rows may issue it. The manifest then states the filter."""
    auto: bool = False
    """Issued as soon as its gate opens, once for the same snapshots."""
    approvers: tuple[str, ...] = Field(default=(), max_length=20)
    """Roles. It is a draft until a different person has approved it for each."""
    key: tuple[str, ...] = ()
    """The columns that pair its rows in a diff."""
    deliver: tuple[Target, ...] = Field(default=(), max_length=100)

    @property
    def queries(self) -> tuple[str, ...]:
        return self.sql, *self.sheets.values(), *(check.sql for check in self.asserts)

    @property
    def has_workbook(self) -> bool:
        return bool("xlsx" in self.copies or self.sheets or self.formats)

    def values(self, given: Mapping[str, Any], now: datetime) -> dict[str, Any]:
        """Each parameter's value for one run. `now` is in the project's time zone."""
        for name in given.keys() - self.parameters.keys():
            hint = did_you_mean(name, self.parameters) or f" It takes: {', '.join(self.parameters) or 'none'}."
            raise ConfigError(f"Parameter {name[:100]!r} is not one of the report's.{hint}")
        values = {}
        for name, parameter in self.parameters.items():
            written = given.get(name, parameter.default)
            if written is None:
                raise ConfigError(f"Parameter {name} has no default. Give it, as in `report run --param {name}=VALUE`")
            try:
                values[name] = parameter.read(written, now)
            except ValueError as error:
                raise ConfigError(f"Parameter {name} cannot have that value: {error}") from None
        return values

    def misused_parameter(self, used: Iterable[str]) -> str | None:
        """A message if its queries use an undeclared parameter, or ignore a declared one that a manifest would show."""
        names = set(map(fold, used))
        for name in sorted(names - self.parameters.keys()):
            return f"${name} is not under parameters.{did_you_mean(name, self.parameters)}"
        for name in sorted(self.parameters.keys() - names):
            return f"no query uses the parameter {name}. Write ${name} in the SQL, or remove it"
        return None

    @model_validator(mode="after")
    def _auto_needs_defaults(self) -> Self:
        if self.auto and any(parameter.default is None for parameter in self.parameters.values()):
            raise ValueError("with auto, nobody gives the parameters: give each a default")
        return self

    @model_validator(mode="after")
    def _workbook_names_differ(self) -> Self:
        require_distinct(self.sheets, "sheet")
        require_distinct(self.formats, "column")
        return self

    @model_validator(mode="after")
    def _asserts_are_named_apart(self) -> Self:
        if len({check.name for check in self.asserts}) < len(self.asserts):
            raise ValueError("two asserts have the same name: give each its own")
        return self


class Reports(Strict):
    reports: dict[ReportName, Report] = Field(default={})
