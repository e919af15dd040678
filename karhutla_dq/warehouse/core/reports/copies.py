"""A report's rows as CSV or xlsx. They are read back from its Parquet file, so that the query runs once."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.errors import Code, DataError, Refused, Status
from karhutla_dq.readers.export import as_text, inert, is_number, rows_in, write_csv

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _EXACT_DIGITS = 1_048_575, 16_384, 32_767, 15
_FIRST_SOUND_DAY = "1900-03-01"  # Excel takes 1900 for a leap year, and has no earlier dates
_INSTEAD = "Narrow the query, or make the copy a csv in config/reports.yaml."


def write_copy(result: Path, kind: str, check_interrupt: Callable[[], None]) -> None:
    """Beside `result`, with `kind` as its ending."""
    path = result.with_suffix(f".{kind}")
    with pq.ParquetFile(result) as stored:

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in stored.iter_batches(8192):
                check_interrupt()
                yield batch

        reader = pa.RecordBatchReader.from_batches(stored.schema_arrow, batches())
        try:
            if kind == "csv":
                # Without the byte order mark, Excel would not read it as UTF-8.
                with path.open("w", encoding="utf-8-sig", newline="") as output:
                    write_csv(reader, output)
            elif stored.metadata.num_rows > _SHEET_ROWS or len(reader.schema) > _SHEET_COLUMNS:
                raise DataError(f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns. {_INSTEAD}")
            else:
                _write_xlsx(reader, path)
        except DataError as error:
            raise Refused(
                Status.INVALID_ARGUMENT, f"The {kind} copy cannot be made. {error}", Code.BAD_REQUEST
            ) from None


def _write_xlsx(reader: pa.RecordBatchReader, path: Path) -> None:
    import xlsxwriter

    # Its scratch files hold rows, so they go beside the report's draft, and are removed with it.
    options = {"constant_memory": True, "tmpdir": path.parent.parent, "use_zip64": True}
    with path.open("wb") as output, xlsxwriter.Workbook(output, options) as book:
        sheet = _Sheet(book, reader.schema)
        for number, row in enumerate(rows_in(reader), 1):
            for place, value in enumerate(row):
                if value is not None:
                    sheet.writers[place](number, place, value)


class _Sheet:
    """A value becomes a number or a date only if the cell holds it exactly. Any other is text."""

    def __init__(self, book: Any, schema: pa.Schema) -> None:
        self._sheet, self._names = book.add_worksheet("result"), schema.names
        # With this mark, text stays text even after someone edits its cell.
        self._quoted = book.add_format({"quote_prefix": True})
        self._day, self._moment = (book.add_format({"num_format": f"yyyy-mm-dd{clock}"}) for clock in ("", " hh:mm:ss"))
        self.writers = [self._writer(field.type) for field in schema]
        self._sheet.freeze_panes(1, 0)
        for place, field in enumerate(schema):
            scale = field.type.scale if pa.types.is_decimal(field.type) else 0
            exact = pa.types.is_decimal(field.type) or pa.types.is_integer(field.type)
            style = book.add_format({"num_format": f"{0:.{scale}f}"}) if exact else None
            self._sheet.set_column(place, place, 20, style)
            self._text(0, place, field.name)

    def _writer(self, kind: pa.DataType) -> Callable[[int, int, Any], object]:
        if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
            return self._date
        return self._number if is_number(kind) else self._sheet.write_boolean if kind == pa.bool_() else self._text

    def _text(self, row: int, place: int, value: Any) -> None:
        text = as_text(value, "")
        if len(text) > _CELL_CHARACTERS:
            raise DataError(f"A value of {self._names[place]!r} is over {_CELL_CHARACTERS:,} characters. {_INSTEAD}")
        self._sheet.write_string(row, place, text, None if inert(text) == text else self._quoted)

    def _number(self, row: int, place: int, value: float | Decimal) -> None:
        if isinstance(value, float):
            fits = abs(value) < 1e308  # neither NaN nor infinite
        else:
            fits = len(as_text(value, "").lstrip("-0.").replace(".", "").rstrip("0")) <= _EXACT_DIGITS
        (self._sheet.write_number if fits else self._text)(row, place, value)

    def _date(self, row: int, place: int, text: str) -> None:
        whole, _, fraction = text.partition(".")
        if whole[4:5] != "-" or whole < _FIRST_SOUND_DAY or fraction.strip("0"):
            self._text(row, place, text)
        elif len(whole) == len(_FIRST_SOUND_DAY):
            self._sheet.write_datetime(row, place, date.fromisoformat(whole), self._day)
        else:
            self._sheet.write_datetime(row, place, datetime.fromisoformat(whole), self._moment)
