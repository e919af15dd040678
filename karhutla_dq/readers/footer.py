"""Tells the rows below a table, such as a trailer or notes, from its last rows of data."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from karhutla_dq.errors import DataError
from karhutla_dq.readers.cells import Content, Row, cells_at, content_of, filled
from karhutla_dq.readers.load import Load, option
from karhutla_dq.readers.totals import PLAIN_LABEL
from karhutla_dq.readers.trailer import missing_trailer

# How many of a table's last rows show what its data looks like.
LAST_ROWS = 100

_TRAILER_LABEL = re.compile(
    rf"(?i){PLAIN_LABEL}|[\W_]*(?:t|tr|trl|tlr|trlr|trail(?:er)?|footer|eof|end(?: of .*)?|sum|control"
    r"|(?:(?:total|row|record|number of|no\.? of) ?)?(?:count|rows|records)|(?:closing|ending) balance|saldo akhir)"
    r"(?:[\W_]*|\s*[:=].*)"
)
_NOTE_START = re.compile(
    r"(?i)(?:(?:data )?sources?|(?:foot)?notes?|n\.?b\.?|sumber|catatan|keterangan|quelle|fuente)\s*\d*(?::|$)"
    r"|(?:prepared|generated|printed|exported|approved|last updated|end of|copyright)\b|[*†©]|[(\[]\w{1,2}[)\]]\s+\w"
)


def footer_height(load: Load) -> int:
    """How many rows below the data are left out. A trailer is the last of them."""
    return max(load.read.skip_footer or 0, load.trailer is not None)


def above_footer(load: Load, path: Path, width: int, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
    """The numbered rows, less the footer. Refuses a footer that is data, and notes that are left among the data."""
    height = footer_height(load)
    held: deque[tuple[int, Row]] = deque()
    last: deque[Row] = deque(maxlen=LAST_ROWS)
    with_text = count = 0
    for numbered in rows:
        held.append(numbered)
        with_text += any(numbered[1])
        while held and (with_text > height or not any(held[0][1])):
            if any(held[0][1]):
                with_text -= 1
                count += 1
            last.append(held[0][1])
            yield held.popleft()
    footer = [(number, row) for number, row in held if any(row)]
    if load.trailer:
        if len(footer) < height:
            raise missing_trailer(path)
        load.trailers[path] = footer[-1][1]
    if len(footer) < height:
        raise DataError(f"{path} ends before the footer that skip_footer leaves out. The file may have been cut short.")
    if footer:
        _require_footer(load, path, width, list(last), count, *footer[0])
    refuse_notes(load, path, width, list(last))


def _require_footer(load: Load, path: Path, width: int, above: Sequence[Row], count: int, line: int, row: Row) -> None:
    """Refuses to leave out this first row of the footer, unless something shows that it is not data."""
    data = [each for each in above if filled(each)]
    if _is_set_apart(above) or _has_own_label(row, data):
        return
    unlike = _unlike_cells(row, data, width)
    if load.trailer and footer_height(load) == 1:
        # Its figures will show what it is. A single one may match by chance, as a running number does.
        if any(unlike) or len(row) != width or len(load.trailer.sums) + (load.trailer.rows is not None) > 1:
            return
        raise missing_trailer(path)
    if filled(row) == 1:
        # Half a value is all that is left of a row in a file that was cut short.
        if (any(unlike) and _is_prose(row, data)) or (not row[0] and unlike[0] and sum(unlike) > 1):
            return
    elif (unlike[0] and 2 * sum(unlike) >= width) or _counts_rows(row, width, count, unlike[0]):
        return
    raise DataError(
        f"{path}, line {line} would be left out as a footer, but it looks like a row of data. The file may have been "
        "cut short: have it sent again. If it is whole, its footer is shorter than skip_footer says."
    )


def _counts_rows(row: Row, width: int, count: int, starts_unlike: bool) -> bool:
    """True for a line of control figures: of another width than the rows, and with their count in it."""
    figures = all(content_of(cell) is not Content.TEXT for cell in row[1:])
    # In a row that starts as data does, the last field may be what a cut has left of a value.
    whole = row if starts_unlike else row[:-1]
    return len(row) != width and figures and any(re.fullmatch(f"0*{count}", cell.strip()) for cell in whole)


def _is_set_apart(above: Sequence[Row]) -> bool:
    """True if these rows end in a blank one, and have no other gap."""
    body = list(takewhile(filled, above))
    return bool(body) and len(body) < len(above) and not any(map(filled, above[len(body) :]))


def _first_cell(row: Row) -> tuple[int, str]:
    return next(((index, cell.strip()) for index, cell in enumerate(row) if cell.strip()), (0, ""))


def _has_own_label(row: Row, data: Sequence[Row]) -> bool:
    """True if the row starts with a word such as TRAILER or Source, and is not just one more of its column's values."""
    index, cell = _first_cell(row)
    column = cells_at(data, index)
    # T is a trailer below rows that all start with D, and data below A, B and C.
    one_of_many = len(cell) <= 3 and len({other for other in column if other.isalpha() and len(other) <= 3}) > 1
    is_label = _TRAILER_LABEL.fullmatch(cell) or (_NOTE_START.match(cell) and filled(row) < len(row) + (len(row) == 1))
    return bool(is_label) and cell not in column and not one_of_many


def _unlike_cells(row: Row, data: Sequence[Row], width: int) -> list[bool]:
    """For each column: does the row hold a kind of value that no row of data does, or break a run of one value?"""
    unlike = []
    for index in range(width):
        [cell], column = cells_at([row], index), cells_at(data, index)
        record_type = index == 0 and len(column) > 1 and len(set(column)) == 1 and len(column[0]) <= 2
        other_kind = bool(column) and content_of(cell) not in map(content_of, column)
        unlike.append(cell != column[0] if record_type else other_kind)
    return unlike


def _is_prose(row: Row, data: Sequence[Row]) -> bool:
    """True if the row starts with words where its column has none, or with far more than the column's values have."""
    index, cell = _first_cell(row)
    if content_of(cell) is not Content.TEXT or not re.search(r"[^\W\d]{3}", cell):
        return False
    words = [len(other.split()) for other in cells_at(data, index) if content_of(other) is Content.TEXT]
    return len(cell.split()) > (max(words) + 2 if words else 1)


def refuse_notes(load: Load, path: Path, width: int, last: Sequence[Row]) -> None:
    """Asks about notes among a table's last rows, which would be loaded as rows of mostly missing values."""
    if load.read.skip_footer == 0 or width == 1:
        return
    *data, end = [row for row in last if filled(row)] or [()]
    if not footer_height(load) and _is_trailer(end, data, width):
        load.ask(
            f"{path}: the last row seems to be a trailer. Leave it out with {option('skip_footer', '1')}, or keep it "
            "as data with --skip-footer 0.",
            skip_footer=1,
        )
        return
    run = list(takewhile(lambda row: _may_be_note(row, width), reversed(last)))
    for at in range(len(last) - len(run), len(last)):
        if _starts_notes(last[at], last[:at]):
            height = footer_height(load) + sum(1 for row in last[at:] if filled(row))
            load.ask(
                f"{path}: the rows from {_first_cell(last[at])[1][:60]!r} on seem to be notes below the table. Leave "
                f"them out with {option('skip_footer', str(height))}, or keep them as data with --skip-footer 0.",
                skip_footer=height,
            )
            return


def _is_trailer(row: Row, data: Sequence[Row], width: int) -> bool:
    """True for a row of figures such as TRAILER,3,42.00, unlike those above it. Totals are asked about elsewhere."""
    _, label = _first_cell(row)
    if not _TRAILER_LABEL.fullmatch(label) or re.fullmatch(f"(?i){PLAIN_LABEL}", label):
        return False
    has_figures = Content.NUMBER in map(content_of, row)
    return has_figures and len(data) > 1 and _has_own_label(row, data) and any(_unlike_cells(row, data, width))


def _may_be_note(row: Row, width: int) -> bool:
    """True for a row that is mostly empty, a numbered footnote, or a short row that starts as notes do."""
    if (count := filled(row)) in (0, width):
        return not count
    footnote = count == 2 and content_of(row[1]) is Content.TEXT
    return count <= width // 2 or footnote or bool(_NOTE_START.match(_first_cell(row)[1]))


def _starts_notes(row: Row, above: Sequence[Row]) -> bool:
    if Content.TEXT not in map(content_of, row) or not any(map(filled, above)):
        return False
    _, cell = _first_cell(row)
    captioned = bool(_NOTE_START.match(cell))
    if any(list(map(bool, row)) == list(map(bool, other)) for other in above):
        return captioned and ":" in cell and not any(_NOTE_START.match(_first_cell(other)[1]) for other in above)
    return captioned or _is_set_apart(above) or _is_prose(row, list(filter(filled, above)))
