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
    """A condition that must hold each time that the report is issued."""

    name: str
    """The name that a refusal shows. Each assert of a report needs its own."""
    sql: str
    """A SELECT that must give exactly one value, true."""


class Report(Strict):
    """A report is issued only when every table behind it has passed."""

    description: str | None = None
    """What the report shows. Dagster, the console and the workbook's cover show it."""
    roles: tuple[str, ...] = Field(default=("reporter",), min_length=1)
    """The roles that may issue it."""
    sql: str
    """The SELECT that gives its rows."""
    requires: tuple[Table, ...] = ()
    """More tables that must pass, beside those that its queries read."""
    asserts: tuple[Assert, ...] = ()
    """Conditions in SQL that must be true, or the report is refused."""
    parameters: dict[ParameterName, Parameter] = Field(default={})
    """The values that each run takes. The queries use one as `$name`, which is written in small letters, digits and
    `_`."""
    copies: tuple[Literal["csv", "xlsx"], ...] = ()
    """Adds the same rows in these formats, beside the Parquet file and under the same signature."""
    sheets: dict[SheetName, str] = Field(default={}, max_length=100)
    """More SELECTs, each under the name of its sheet in an Excel workbook. A name has up to 31 characters, and is not
    `result`, `Cover` or `History`."""
    formats: dict[str, NumberFormat] = Field(default={})
    """Excel's number format for each of these columns, in any sheet, as in `{ total: "#,##0.00" }`."""
    keep_inputs: Duration | None = None
    """How long the tables behind each run are kept, for `report reperform`. By default they are not kept."""
    allow_row_filters: bool = False
    """Lets someone who sees only some rows issue it. The manifest then states the filter."""
    auto: bool = False
    """Has Dagster issue it whenever its gate opens on new data. Each parameter then needs a default."""
    approvers: tuple[str, ...] = Field(default=(), max_length=20)
    """The roles that must approve it. It is a draft until a different person, who is not its issuer, has approved it
    for each."""
    key: tuple[str, ...] = ()
    """The columns by which `report diff` pairs the rows of two runs."""
    deliver: tuple[Target, ...] = Field(default=(), max_length=100)
    """The places that each released report is sent to."""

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
    """The reports that the warehouse issues and signs."""

    reports: dict[ReportName, Report] = Field(default={})
    """The reports, each under a name of up to 100 letters, digits, `_` and `-`."""
