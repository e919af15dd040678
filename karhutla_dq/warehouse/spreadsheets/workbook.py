"""Writes a report's workbook: a sheet for each query, and the cover."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from karhutla_dq.errors import DataError
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.project.workbooks import COVER_SHEET, shows_dates, width_of
from karhutla_dq.readers.export import as_text, inert, is_number, rows_in
from karhutla_dq.warehouse.spreadsheets.cover import Cover

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_DIGITS = 1_048_575, 16_384, 32_767, 15
_FIRST_SOUND_DAY = "1900-03-01"  # Excel takes 1900 for a leap year, and has no earlier dates
_INSTEAD = "Narrow the query, or make the copy a csv in config/reports.yaml."
_WIDEST_TEXT, _GENERAL_WIDTH = 60, 12
_LABEL_WIDTH, _FACT_WIDTH, _LINE_POINTS = 30, 90, 15
_HEADER = {"bold": True, "bg_color": "#E7EBF0", "bottom": 1, "quote_prefix": True}


class SheetRows(NamedTuple):
    name: str
    length: int
    rows: pa.RecordBatchReader


def require_formatted_columns(formats: Mapping[str, str], names: Sequence[str]) -> None:
    for name in (name for name in formats if fold(name) not in map(fold, names)):
        raise DataError(f"formats names the column {name!r}, which no sheet has.{did_you_mean(name, names)}")


def write_workbook(path: Path, sheets: Sequence[SheetRows], formats: Mapping[str, str], cover: Cover) -> None:
    """`formats` are by column, in any sheet. Raises DataError for what Excel could not hold, or would show wrongly."""
    import xlsxwriter

    require_formatted_columns(formats, [name for sheet in sheets for name in sheet.rows.schema.names])
    if any(sheet.length > _SHEET_ROWS or len(sheet.rows.schema) > _SHEET_COLUMNS for sheet in sheets):
        raise DataError(f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns. {_INSTEAD}")
    # Its scratch files hold rows, so they go beside the report's draft, and are removed with it.
    options = {"constant_memory": True, "tmpdir": path.parent.parent, "use_zip64": True}
    with path.open("wb") as output, xlsxwriter.Workbook(output, options) as book:
        for sheet in sheets:
            _write_sheet(book, sheet, {fold(name): written for name, written in formats.items()})
        # Last, since a program that names no sheet reads the first.
        _write_cover(book, cover)


def _add_page(book: Any, name: str) -> Any:
    page = book.add_worksheet(name)
    page.fit_to_pages(1, 0)
    page.set_footer("&L&A&R&P / &N")
    return page


def _write_sheet(book: Any, sheet: SheetRows, formats: Mapping[str, str]) -> None:
    page = _add_page(book, sheet.name)
    page.freeze_panes(1, 0)
    page.repeat_rows(0)
    fields = enumerate(sheet.rows.schema)
    columns = [_Column(book, page, place, field, formats.get(fold(field.name))) for place, field in fields]
    for number, row in enumerate(rows_in(sheet.rows), 1):
        for column, value in zip(columns, row, strict=True):
            if value is not None:
                column.write(number, value)
    for place, column in enumerate(columns):
        page.set_column(place, place, min(column.width + 2, 255))
    page.autofilter(0, 0, sheet.length, len(columns) - 1)


def _write_cover(book: Any, cover: Cover) -> None:
    page = _add_page(book, COVER_SHEET)
    page.hide_gridlines(2)
    page.set_column(0, 0, _LABEL_WIDTH)
    page.set_column(1, 1, _FACT_WIDTH)
    heading = book.add_format(_HEADER)
    wrapped = book.add_format({"text_wrap": True, "valign": "top", "quote_prefix": True})
    page.write_string(0, 0, cover.title, book.add_format({"bold": True, "font_size": 16, "quote_prefix": True}))
    row = 1
    for title, lines in cover.sections.items():
        page.write_string(row + 1, 0, title, heading)
        page.write_blank(row + 1, 1, None, heading)
        row += 2
        for label, fact in lines:
            height = max(_lines(label, _LABEL_WIDTH), _lines(fact, _FACT_WIDTH))
            page.set_row(row, min(height * _LINE_POINTS, 409))
            page.write_string(row, 0, label, wrapped)
            page.write_string(row, 1, fact, wrapped)
            row += 1


def _lines(text: str, width: int) -> int:
    return sum(len(line) // width + 1 for line in text.split("\n"))


class _Column:
    """A value becomes a number or a date only if the cell holds it exactly. Any other is text."""

    def __init__(self, book: Any, page: Any, place: int, field: pa.Field, chosen: str | None) -> None:
        self._page, self._place, self._name, kind = page, place, field.name, field.type
        is_date = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None)
        if chosen and not (is_date if shows_dates(chosen) else is_number(kind)):
            wanted = "a DATE or a TIMESTAMP" if shows_dates(chosen) else "a number"
            raise DataError(f"The format of {field.name!r} is for {wanted}. Cast the column, or change `formats`.")
        self._format = chosen or _plain_format(kind)
        self._style = book.add_format({"num_format": self._format or "General"})
        side = {"align": "right"} if is_date or is_number(kind) else {}
        # With this mark, text stays text even after someone edits its cell.
        self._plain, self._quoted = book.add_format(side), book.add_format(side | {"quote_prefix": True})
        self._largest = 0.0
        self._longest = len(field.name) + 3  # beside the filter's button
        self.write: Callable[[int, Any], object] = self._number if is_number(kind) else self._text
        if is_date or kind == pa.bool_():
            self.write = self._date if is_date else self._boolean
        header = book.add_format(_HEADER | side | ({"indent": 2} if side else {}))
        page.write_string(0, place, self._checked(field.name), header)

    @property
    def width(self) -> int:
        """Of the widest cell so far. Excel would show a number that does not fit as ####."""
        digits = len(f"{self._largest:.0f}")
        shown = width_of(self._format, digits) if self._format else _GENERAL_WIDTH * bool(self._largest)
        return max(min(self._longest, _WIDEST_TEXT), shown)

    def _checked(self, text: str) -> str:
        if len(text) > _CELL_CHARACTERS:
            raise DataError(f"A value of {self._name[:100]!r} is over {_CELL_CHARACTERS:,} characters. {_INSTEAD}")
        return text

    def _text(self, row: int, value: Any) -> None:
        text = self._checked(as_text(value, ""))
        # Capitals and digits are wider than the letter that Excel measures in, and East Asian ones twice as wide.
        self._longest = max(self._longest, len(text) * 9 // 8 if text.isascii() else len(text.encode()) * 3 // 4 + 2)
        self._page.write_string(row, self._place, text, self._plain if inert(text) == text else self._quoted)

    def _boolean(self, row: int, value: bool) -> None:
        self._longest = max(self._longest, len("FALSE"))
        self._page.write_boolean(row, self._place, value)

    def _number(self, row: int, value: float | Decimal) -> None:
        if isinstance(value, float):
            fits = abs(value) < 1e308  # neither NaN nor infinite
        else:
            fits = len(as_text(value, "").lstrip("-0.").replace(".", "").rstrip("0")) <= _EXACT_DIGITS
        if fits:
            self._largest = max(self._largest, abs(float(value)))
            self._page.write_number(row, self._place, value, self._style)
        else:
            self._text(row, value)

    def _date(self, row: int, text: str) -> None:
        whole, _, fraction = text.partition(".")
        if whole[4:5] != "-" or whole < _FIRST_SOUND_DAY or fraction.strip("0"):
            self._text(row, text)
        else:
            read = date.fromisoformat if len(whole) == len(_FIRST_SOUND_DAY) else datetime.fromisoformat
            self._page.write_datetime(row, self._place, read(whole), self._style)


def _plain_format(kind: pa.DataType) -> str | None:
    """A format that shows every digit. Floats and text have none."""
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "yyyy-mm-dd" if pa.types.is_date(kind) else "yyyy-mm-dd hh:mm:ss"
    if pa.types.is_decimal(kind):
        return f"{0:.{kind.scale}f}"
    return "0" if pa.types.is_integer(kind) else None
