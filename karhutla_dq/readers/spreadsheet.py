"""Reads one sheet of an xlsx workbook. Its cells are then typed as a CSV file's are."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from karhutla_dq.backends.source import Dataset
from karhutla_dq.errors import DataError
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.readers.cells import Row
from karhutla_dq.readers.footer import above_footer
from karhutla_dq.readers.grid import SAMPLE_ROWS, Part, load_parts, table_at, write_rows
from karhutla_dq.readers.header import find_header, last_header_row
from karhutla_dq.readers.load import Load, option

# From here on a cell's number no longer holds every digit.
_EXACT_BELOW = 2**53
# A formula with no stored result. A spreadsheet program marks an empty result as text.
_UNCOMPUTED = re.compile(rb'<c r="[A-Z]+(\d+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>')


def read_workbooks(load: Load, paths: Sequence[Path], table: str | None) -> Dataset:
    parts = []
    for path in paths:
        if not path.stat().st_size:
            raise DataError(f"{path} is empty: it has 0 bytes")
        try:
            _require_checksums(path)
            with CalamineWorkbook.from_path(path) as workbook:
                sheet = _choose_sheet(load, workbook, load.read.sheet or table)
                uncomputed = _uncomputed_rows(path, workbook.sheet_names.index(sheet.name))
                parts.append(_copy_sheet(load, path, sheet, uncomputed))
        except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(f"{path} cannot be read as an xlsx workbook: {error}") from None
    return load_parts(load, parts)


def _require_checksums(path: Path) -> None:
    """Refuses a workbook with a damaged part. Calamine can stop reading a part before it reaches the checksum."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"its part {damaged} is damaged")


def _choose_sheet(load: Load, workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    listed = ", ".join(map(repr, names))
    if wanted is not None:
        for name in names:
            if fold(name) == fold(wanted):
                return workbook.get_sheet_by_name(name, load_merged_cells=False)
        raise DataError(f"{load.label} has no sheet {wanted!r}.{did_you_mean(wanted, names) or f' It has: {listed}.'}")
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    used = [sheet for sheet in sheets if sheet.height]
    tables = [sheet for sheet in used if sheet.height > 1 and sheet.width > 1] or used
    if not tables:
        raise DataError(f"{load.label} is empty: none of its sheets holds anything")
    if len(tables) > 1:
        raise DataError(
            f"{load.label} has several sheets: {listed}. Choose one with {option('sheet', tables[0].name)}."
        )
    if len(used) > 1:
        load.note(f"read the sheet {tables[0].name!r}, the only one that holds a table")
    return tables[0]


def _uncomputed_rows(path: Path, sheet: int) -> set[int]:
    """The rows that hold a formula with no stored result. Calamine would read such a cell as empty."""
    member = f"xl/worksheets/sheet{sheet + 1}.xml"
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        xml = archive.read(member) if member in archive.namelist() else b""
    return set(map(int, _UNCOMPUTED.findall(xml))) if b"<f" in xml else set()


def _copy_sheet(load: Load, path: Path, sheet: CalamineSheet, uncomputed: set[int]) -> Part:
    mark = load.read.decimal or "."
    cells: Iterator[Sequence[Any]] = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
    first = list(islice(cells, (load.read.skip_rows or 0) + SAMPLE_ROWS))
    head = [[_text(cell, mark) for cell in row] for row in first]
    header = find_header(load, head)
    part = table_at(load, path, head, header)
    last = last_header_row(load, head, header)
    wanted = [(index, name) for index, name in enumerate(part.names) if load.wants(name)]
    marks = ["." if load.keeps_as_text(name) else mark for name in part.names]

    def rows() -> Iterator[tuple[int, Row]]:
        for number, row in enumerate(chain(first[last + 1 :], cells), last + 2):
            for index, name in wanted:
                if isinstance(cell := row[index], float) and _EXACT_BELOW <= abs(cell) < 1e21:
                    raise DataError(
                        f"{path}, row {number}, column {name!r} holds a number too long for a cell, so its last "
                        "digits may have been rounded. Format the column as text, and export the values again."
                    )
            texts = list(map(_text, row, marks))
            yield number, texts if "".join(texts).strip() else [""] * len(texts)

    def computed(number: int, row: Row) -> Row:
        if number in uncomputed:
            raise DataError(
                f"{path}, row {number} has a formula whose result is not stored. Open the file in a spreadsheet "
                "program and save it again, or write values instead of formulas."
            )
        return row

    return write_rows(load, part, starmap(computed, above_footer(load, path, len(part.names), rows())))


def _as_excel_shows(number: float, mark: str) -> str:
    """The number to 15 significant digits. Any further ones are the noise of a formula's binary arithmetic."""
    text = f"{number:.15g}"
    if "e" in text and 1e-10 <= abs(number) < _EXACT_BELOW:
        text = f"{Decimal(text):f}"
    return text.replace(".", mark)


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < _EXACT_BELOW else _as_excel_shows(cell, mark)
    if isinstance(cell, CellError):
        return cell.value
    return cell.isoformat(" ") if isinstance(cell, datetime) else str(cell)
