"""A table's `trailer` in config/tables.yaml: which fields of a file's last line hold its control totals."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from karhutla_dq.names import fold
from karhutla_dq.rules.check import ColumnName
from karhutla_dq.strict import Strict

_FieldNumber = Annotated[int, Field(ge=1, strict=True)]


class Trailer(Strict):
    """The fields of a file's last line that hold its totals. Give `rows`, `sums` or both."""

    rows: _FieldNumber | None = None
    """The field, counted from 1, that holds the number of rows. The header and the trailer are not counted."""
    sums: dict[ColumnName, _FieldNumber] = Field(default={})
    """For each of these columns, the field that holds its total, as in `{ balance: 3 }`."""
    implied_decimals: int = Field(default=0, ge=0, le=18, strict=True)
    """The decimals of a total that is written with no decimal mark: with 2, 30030 is 300.30."""

    @model_validator(mode="after")
    def _one_field_for_each_figure(self) -> Self:
        fields = [*self.sums.values(), *filter(None, [self.rows])]
        if not fields:
            raise ValueError("give rows or sums, as in { rows: 2, sums: { balance: 3 } }")
        if self.rows in self.sums.values():
            raise ValueError(f"field {self.rows} cannot hold both the count of rows and a sum")
        if len(set(map(fold, self.sums))) < len(self.sums):
            raise ValueError("sums names a column twice. Names that differ only in case are one column")
        return self
