"""What a cell or a row of text holds, as far as that shows where a table starts and ends."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from karhutla_dq.readers.shapes import Shape, shape_of
from karhutla_dq.readers.units import KNOWN_AMOUNT

Row = Sequence[str]

_DATE_OR_TIME = re.compile(r"^\d+([-/])\d+\1\d|^\d\d?\.\d\d?\.\d|^\d{4}\.\d\d?\.\d|[A-Za-z]{3}|:")


class Content(Enum):
    NOTHING = auto()
    NUMBER = auto()
    DATE = auto()
    TEXT = auto()


def content_of(cell: str) -> Content:
    if not (cell := cell.strip()):
        return Content.NOTHING
    if not any(map(str.isdigit, cell)):
        return Content.TEXT
    if shape_of(cell) is Shape.OTHER:
        return Content.NUMBER if re.fullmatch(KNOWN_AMOUNT, cell) else Content.TEXT
    return Content.DATE if _DATE_OR_TIME.search(cell) else Content.NUMBER


def filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def cells_at(rows: Sequence[Row], index: int) -> list[str]:
    """One column of the rows, trimmed. A row that ends before it gives an empty cell."""
    return [row[index].strip() if index < len(row) else "" for row in rows]


def usual_content(rows: Sequence[Row], index: int) -> Content:
    """What most of a column's filled cells hold. Text loses a tie."""
    found = [content_of(cell) for cell in cells_at(rows, index) if cell]
    return max((Content.NUMBER, Content.DATE, Content.TEXT), key=found.count) if found else Content.NOTHING
