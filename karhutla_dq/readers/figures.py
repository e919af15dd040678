"""Finds totals by their figures alone. They can have any label, such as INDONESIA, Summe or Closing balance.

One is a file's first or last row, if that holds the sum of its other rows. Others are subtotals.
"""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from karhutla_dq.names import fold
from karhutla_dq.readers.load import FILE_NUMBER, LOADED, Load
from karhutla_dq.readers.subtotals import subtotals_below_groups

_FEWEST_TERMS = 3
_MOST_ROUNDING = Decimal("0.002")
# A smaller whole number is the sum of the others by chance too often: in one column of several, or in all of them.
_LEAST_IN_ONE, _LEAST_IN_ALL = 100, 20
_SUMMARIES = ("sum", "min", "max")
_FIRST_FETCH, _LARGEST_FETCH = 400, 50_000


class Found(NamedTuple):
    """The numbers of rows among those loaded, from 1."""

    totals: list[int]
    doubtful: list[int]


class _File(NamedTuple):
    number: int
    rows: range
    sums: Sequence[Decimal]
    lowest: Sequence[Decimal]
    highest: Sequence[Decimal]


class Figures:
    """The loaded rows' amounts. `amounts` has the SQL of each column's exact numbers."""

    def __init__(self, load: Load, amounts: Sequence[str], *, by_file: bool) -> None:
        self._load = load
        self._names = [f"a{index}" for index in range(len(amounts))]
        # rowid is quicker, but a column of that name hides it.
        number = "row_number() OVER () - 1" if "rowid" in map(fold, load.loaded_types()) else "rowid"
        values = ", ".join(f"{sql} AS {name}" for sql, name in zip(amounts, self._names, strict=True))
        self._rows = f"(SELECT {FILE_NUMBER if by_file else 0} AS file, {number} AS n, {values} FROM {LOADED})"
        self._fetch = lru_cache(maxsize=8)(self._between)

    def totals(self, *, settled: Collection[int], labelled: Collection[int], in_groups: bool) -> Found:
        """Passes over the `settled` files. In the `labelled` ones, labels have told which rows are totals."""
        found = Found([], [])
        for file in (each for each in self._files() if each.number not in settled):
            end = self._end_total(file) if self._load.read.skip_footer != 0 else None
            subtotals = self._subtotals(file) if in_groups and end is None else Found([], [])
            found.totals.extend(subtotals.totals if end is None else [end])
            found.doubtful.extend(subtotals.doubtful)
            if self._load.read.skip_totals and end is None and not subtotals.totals and file.number not in labelled:
                found.doubtful.extend(self._short_total(file))
        return Found(*([number + 1 for number in sorted(numbers)] for numbers in found))

    def _files(self) -> list[_File]:
        lists = (f"[{', '.join(f'{function}({name})::VARCHAR' for name in self._names)}]" for function in _SUMMARIES)
        found = self._load.run(
            f"SELECT file, min(n), max(n), {', '.join(lists)} FROM {self._rows} GROUP BY file HAVING count(*) > 1"
        )
        return [
            _File(file, range(first, last + 1), *([Decimal(each or 0) for each in texts] for texts in figures))
            for file, first, last, *figures in found
        ]

    def _between(self, first: int, last: int) -> list[tuple[Any, ...]]:
        return self._load.run(f"SELECT * EXCLUDE file FROM {self._rows} WHERE n BETWEEN {first} AND {last} ORDER BY n")

    def _from_an_end(self, file: _File, *, backwards: bool) -> Iterator[tuple[Any, ...]]:
        """Each row's number and amounts, fetched as they are needed."""
        rest, size = file.rows[::-1] if backwards else file.rows, _FIRST_FETCH
        while rest:
            part, rest, size = rest[:size], rest[size:], min(4 * size, _LARGEST_FETCH)
            rows = self._fetch(*sorted((part[0], part[-1])))
            yield from reversed(rows) if backwards else rows

    def _ends(self, file: _File) -> list[tuple[Any, ...]]:
        return [next(self._from_an_end(file, backwards=backwards)) for backwards in (True, False)]

    def _end_total(self, file: _File) -> int | None:
        for number, *own in self._ends(file) if len(file.rows) > _FEWEST_TERMS else ():
            matched = [
                value
                for name, value, total in zip(self._names, own, file.sums, strict=True)
                if value and _is_half(value, total, len(file.rows)) and self._is_a_sum(name, value, file.rows)
            ]
            if _is_no_chance(matched, sum(map(bool, own))):
                return int(number)
        return None

    def _is_a_sum(self, name: str, value: Decimal, rows: range) -> bool:
        """False if few rows add up to it, or another row has the same amount and the rest cancel out."""
        [(terms, same)] = self._load.run(
            f"SELECT count_if({name} <> 0) - 1, count_if({name} = {Decimal(value):f}) FROM {self._rows} "
            f"WHERE n BETWEEN {rows[0]} AND {rows[-1]}"
        )
        return bool(terms >= _FEWEST_TERMS and same == 1)

    def _short_total(self, file: _File) -> list[int]:
        """The last row, if it is the sum of too few rows to be sure. It matters where totals are expected."""
        (number, *own), _ = self._ends(file)
        matched = [value for value, total in zip(own, file.sums, strict=True) if value and 2 * value == total]
        adds_up = len(matched) == sum(map(bool, own)) and _is_no_chance(matched, len(matched))
        return [number] if adds_up and self._load.read.skip_footer is None else []

    def _subtotals(self, file: _File) -> Found:
        totals: set[int] = set()
        doubtful: set[int] = set()
        for at, limits in enumerate(zip(map(float, file.lowest), map(float, file.highest), strict=True), 1):
            for backwards in (False, True) if limits[0] < limits[1] else ():
                rows = ((row[0], float(row[at])) for row in self._from_an_end(file, backwards=backwards) if row[at])
                if found := subtotals_below_groups(rows, *limits):
                    (totals if found.complete else doubtful).update(found.rows)
                    if found.complete:
                        break
        return Found(list(totals), [] if totals else list(doubtful))


def _is_half(value: Decimal, total: Decimal, rows: int) -> bool:
    """True if the other rows add up to this value, but for what rounding each to its last digit can do."""
    last_digit = Decimal(1).scaleb(min(0, int(Decimal(value).normalize().as_tuple().exponent)))
    return abs(2 * value - total) <= min(last_digit * rows / 2, abs(value) * _MOST_ROUNDING)


def _is_no_chance(matched: Sequence[Decimal], amounts: int) -> bool:
    least = _LEAST_IN_ALL if len(matched) == amounts else _LEAST_IN_ONE
    return len(matched) > 1 or any(abs(value) >= least or value % 1 for value in matched)
