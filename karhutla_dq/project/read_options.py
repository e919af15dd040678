"""The options that settle how an ambiguous file is read. `validate` and tables.yaml take the same ones."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from karhutla_dq.strict import Strict

FileType = Literal["csv", "tsv", "parquet", "json", "jsonl", "xlsx", "duckdb"]

Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]


class ReadOptions(Strict):
    """Most files need none of these. When a file does, the load stops and names the option."""

    file_type: FileType | None = None
    """The file's format. By default, the ending of its name tells."""
    encoding: str = "utf-8"
    """The encoding of the text, by any name that Python knows, such as `cp1252` or `utf-16`."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between fields, or the word `tab`. By default it is found among comma, semicolon, tab and `|`."""
    skip_rows: int | None = Field(default=None, ge=0)
    """The number of rows above the header. By default a title or notes there are found and left out."""
    header_rows: int | None = Field(default=None, ge=1, le=30)
    """The header's height. Its first row holds the names, and the others, such as units, are left out."""
    skip_footer: int | None = Field(default=None, ge=0)
    """The number of rows below the data, such as a trailer or notes. Blank rows do not count."""
    skip_totals: bool | None = None
    """`true` leaves out rows of totals and subtotals, and `false` keeps them as data. By default they stop the load."""
    pad_rows: bool = False
    """Lets a row leave out its last fields, which are then missing."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Once it is known, the other mark can only group thousands."""
    units: Texts = ()
    """The signs or words to take off numbers, such as `$` or `%`. So `12%` is read as 12."""
    negative: Literal["CR", "DR"] | None = None
    """Which of `12.50 CR` and `12.50 DR` is below zero. `DB` counts as `DR`."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in a date such as `01/02/2024`."""
    first_year: int | None = Field(default=None, ge=1900, le=2000)
    """The earliest year that two digits stand for: with 1930, they are 1930 to 2029."""
    null_values: Texts | None = None
    """The texts that mean a missing value, beside the empty cell. `[]` says that none does."""
    text_columns: Texts = ()
    """The columns to keep exactly as written, and not to read as numbers or dates."""
    sheet: Annotated[str, BeforeValidator(str)] | None = None
    """The sheet of an Excel workbook. It is needed if several hold a table."""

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
