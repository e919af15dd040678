"""A control as it is written in config/tables.yaml."""

import re
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, StringConstraints, model_validator

from karhutla_dq.config_files import OneOrMore
from karhutla_dq.names import fold
from karhutla_dq.rules.check import ColumnName, FullName
from karhutla_dq.strict import Strict

SUITE = "controls"


def _tolerance(written: Any) -> str:
    text = f"{Decimal(repr(written)):f}" if type(written) in (int, float) else written
    if not isinstance(text, str) or not (found := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,18})?) ?(%?)", text.strip())):
        raise ValueError("write an amount such as 0.01, or a percentage such as 0.1%, with no sign and no comma")
    return (found[1].rstrip("0").rstrip(".") if "." in found[1] else found[1]) + found[2]


Tolerance = Annotated[str, PlainValidator(_tolerance)]
"""An amount such as "0.01", or a percentage such as "0.1%"."""
_Keys = Annotated[tuple[ColumnName, ...], OneOrMore]


def is_as_tight(tolerance: str, other: str) -> bool:
    """True if every difference that `tolerance` allows is allowed by `other` too."""
    ours, theirs = (Decimal(each.removesuffix("%")) for each in (tolerance, other))
    return not ours or (tolerance.endswith("%") == other.endswith("%") and ours <= theirs)


class Measured(Strict):
    """A figure of some of a table's rows."""

    measures: ClassVar[tuple[str, ...]] = ("sum", "count")
    needs_measure: ClassVar[bool] = True

    sum: ColumnName | None = None
    """The column to add up."""
    count: Literal["rows"] | None = None
    """Counts the rows, in place of a `sum`."""
    where: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] | None = None
    """An SQL condition that chooses the rows. By default all rows count."""

    @property
    def measure(self) -> str:
        """The key that says what is measured, or "" if none does."""
        return next((name for name in self.measures if getattr(self, name)), "")

    @property
    def measured_column(self) -> str | None:
        return None if self.count or not self.measure else str(getattr(self, self.measure))

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        given = [name for name in self.measures if getattr(self, name)]
        if len(given) > 1 or (self.needs_measure and not given):
            forms = ("count: rows" if name == "count" else f"{name}: COLUMN" for name in self.measures)
            raise ValueError(f"say what to measure with exactly one of {', '.join(forms)}")
        return self


class Grouped(Measured):
    by: _Keys = ()
    """The columns that make a group. Each group is judged alone. By default the whole table is one group."""

    @model_validator(mode="after")
    def _each_key_once(self) -> Self:
        if len(set(map(fold, self.by))) < len(self.by):
            raise ValueError("by names a column twice")
        return self


class OtherSide(Grouped):
    """The other side. With no `sum`, `count` or `by` of its own, it takes those of the first side."""

    needs_measure = False
    table: FullName
    """The table to compare with. For a critical control, it must pass the gate too."""


class ReconcileConfig(Grouped):
    """Give `sum` or `count`. A group that is on one side only fails, whatever its total."""

    with_: OtherSide = Field(alias="with")
    """The other table, and what to add up there."""
    tolerance: Tolerance = "0"
    """How far each group may be out. A percentage is of the other side's total."""

    @property
    def other(self) -> OtherSide:
        """The other side, with nothing left out."""
        measure = {} if self.with_.measure else {"sum": self.sum, "count": self.count}
        return self.with_.model_copy(update={"by": self.with_.by or self.by, **measure})

    @model_validator(mode="after")
    def _key_for_key(self) -> Self:
        if "by" in self.with_.model_fields_set and len(self.with_.by) != len(self.by):
            raise ValueError(f"by names {len(self.by)} and with > by names {len(self.with_.by)}: they go in pairs")
        return self


class MovementConfig(Grouped):
    """Give `sum` or `count`. A group that is missing on one of the two days counts as 0 there."""

    within: Tolerance
    """How far each group may move. A percentage is of the earlier total."""


class UsualConfig(Measured):
    """Give one of `count`, `sum`, `mean` and `nulls`. It blocks nothing until it has 21 days or 6 months to go by."""

    measures = ("count", "sum", "mean", "nulls")
    mean: ColumnName | None = None
    """The column whose mean is judged."""
    nulls: ColumnName | None = None
    """The column whose percentage of NULLs is judged."""


class ControlConfig(Strict):
    """A control is exactly one of `reconcile`, `movement` and `usual`."""

    reconcile: ReconcileConfig | None = None
    """Compares this table's totals with another table's."""
    movement: MovementConfig | None = None
    """Compares the newest day's or month's totals with those of the one before. With no `partition`, it compares the
    table with its last contents that passed."""
    usual: UsualConfig | None = None
    """Compares one figure of the newest day or month with the range that earlier ones lead it to expect. With no
    `partition`, it goes by the table's earlier contents that passed."""
    severity: Literal["critical", "warning"] = "critical"
    """A `critical` failure blocks reports, and a `warning` does not."""

    @property
    def kinds(self) -> dict[str, Measured]:
        return {name: value for name, value in self if isinstance(value, Measured)}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.kinds) != 1:
            raise ValueError("a control is exactly one of reconcile, movement and usual")
        return self
