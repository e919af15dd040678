"""Rows and figures as a page shows them: with every digit, and never through a float."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.console.number_formats import formatted
from karhutla_dq.names import fold
from karhutla_dq.protocol.evidence import RESULT
from karhutla_dq.protocol.report_diff import FigureChange
from karhutla_dq.readers.export import as_text, is_number, rows_in

PAGE_ROWS = 200
_PHONE_CHARACTERS = 40


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    numeric: list[bool]
    rows: list[list[str | None]]
    """None stands for NULL."""
    in_full: dict[tuple[int, int], str]
    """By row and column, every digit of each figure that its format shows only in part."""

    @classmethod
    def of(
        cls, reader: pa.RecordBatchReader, keys: Collection[str], formats: Mapping[str, str] | None = None
    ) -> "Grid":
        """The `keys` name things, so their digits are not grouped. `formats` are a report's, by column."""
        folded = set(map(fold, keys))
        numeric = [is_number(each.type) and fold(each.name) not in folded for each in reader.schema]
        by_name = {fold(name): written for name, written in (formats or {}).items()}
        chosen = [by_name.get(fold(each.name)) if is_number(each.type) else None for each in reader.schema]
        rows, in_full = list[list[str | None]](), {}
        for number, values in enumerate(rows_in(reader)):
            rows.append(cells := list(map(_cell, values, numeric)))
            for place, (value, written) in enumerate(zip(values, chosen, strict=True)):
                if written and (plain := cells[place]) and (shown := formatted(Decimal(str(value)), written)):
                    cells[place] = shown.text
                    if not shown.is_exact:
                        in_full[number, place] = plain
        return cls(reader.schema.names, numeric, rows, in_full)

    @property
    def fits_a_phone(self) -> bool:
        widths = (max(len(cell or "") for cell in column) + 2 for column in zip(self.columns, *self.rows, strict=True))
        return sum(widths) + max(map(len, self.in_full.values()), default=0) <= _PHONE_CHARACTERS


@dataclass(frozen=True)
class Sheet:
    """One page of one of a run's results."""

    name: str | None
    """None for the report's own query."""
    grid: Grid
    page: int
    total: int
    """The rows of all its pages."""

    @property
    def skipped(self) -> int:
        return (self.page - 1) * PAGE_ROWS


def sheets_of(folder: Path, manifest: dict[str, Any], turned: int, page: int) -> Iterator[Sheet]:
    """The first page of each result, but for the one whose number, from 0, is `turned`."""
    results: list[dict[str, Any]] = [{"name": None, "file": RESULT}, *manifest.get("sheets", ())]
    for number, result in enumerate(results):
        with pq.ParquetFile(folder / result["file"]) as file:
            total = file.metadata.num_rows
            shown = min(page, max(total - 1, 0) // PAGE_ROWS + 1) if number == turned else 1
            rows = pa.RecordBatchReader.from_batches(file.schema_arrow, _page_of(file, (shown - 1) * PAGE_ROWS))
            grid = Grid.of(rows, manifest.get("key_columns", ()), manifest.get("formats"))
            yield Sheet(result["name"], grid, shown, total)


def _page_of(file: pq.ParquetFile, first: int) -> Iterator[pa.RecordBatch]:
    passed = 0
    for batch in file.iter_batches(batch_size=50 * PAGE_ROWS):
        start = max(first - passed, 0)
        if start < len(batch):
            yield batch.slice(start, first + PAGE_ROWS - passed - start)
        if (passed := passed + len(batch)) >= first + PAGE_ROWS:
            return


def _cell(value: Any, is_figure: bool) -> str | None:
    if value is None:
        return None
    return grouped(as_text(value, "")) if is_figure else as_text(value, "")


def grouped(number: str) -> str:
    """A number's text with its thousands set apart. A whole number of four digits may be a year, and stays as it is."""
    found = re.fullmatch(r"([-+]?)([0-9]+)(\.[0-9]+)?", number)
    if not found or (len(found[2]) < 5 and not found[3]):
        return number
    return f"{found[1]}{int(found[2]):,}{found[3] or ''}"


def share_of(change: FigureChange) -> str:
    """The difference as a percentage of the old figure. It is empty if there is none."""
    if not (change.difference and change.old and (old := Decimal(change.old))):
        return ""
    share = Decimal(change.difference) / abs(old)
    return f"{share:+,.1%}" if abs(share) >= Decimal("0.001") else "under 0.1%"
