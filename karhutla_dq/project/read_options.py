"""The options that settle how an ambiguous file is read. `validate` and tables.yaml take the same ones."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from karhutla_dq.strict import Strict

FileType = Literal["csv", "tsv", "parquet", "json", "jsonl", "xlsx", "duckdb"]

_Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]


class ReadOptions(Strict):
    file_type: FileType | None = None
    """By default, what the file's name ends in."""
    encoding: str = "utf-8"
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    skip_rows: int | None = Field(default=None, ge=0)
    """The number of lines above the header."""
    header_rows: int | None = Field(default=None, ge=1, le=30)
    """The header's height. Its first row holds the names, and the others, such as units, are left out."""
    skip_footer: int | None = Field(default=None, ge=0)
    """The number of rows below the data, such as a trailer or notes. Blank rows do not count."""
    skip_totals: bool | None = None
    """True leaves out rows of totals and subtotals, and False keeps them as data. By default they are refused."""
    pad_rows: bool = False
    """Rows may leave out their last fields, which are then missing."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Once it is known, the other mark can only group thousands."""
    units: _Texts = ()
    """Signs or words to take off numbers, such as $ or %."""
    negative: Literal["CR", "DR"] | None = None
    """Which of 12.50 CR and 12.50 DR is below zero."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    first_year: int | None = Field(default=None, ge=1900, le=2000)
    """The earliest year that two digits stand for."""
    null_values: _Texts | None = None
    """What stands for a missing value, beside the empty cell. An empty list says that nothing else does."""
    text_columns: _Texts = ()
    """Columns to keep exactly as written."""
    sheet: Annotated[str, BeforeValidator(str)] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding: try utf-8, utf-16, cp1252 or latin-1") from None
        return codecs.lookup(name).name

    @field_validator("delimiter", mode="before")
    @classmethod
    def _tab_by_name(cls, value: Any) -> Any:
        return "\t" if value in ("tab", "\\t") else value

    @model_validator(mode="after")
    def _delimiter_can_split(self) -> Self:
        if self.delimiter and (self.delimiter in '"\r\n\0' or not self.delimiter.isascii()):
            raise ValueError("delimiter must be an ASCII character other than a quote or a line break")
        return self
