"""Finds a total by its figures alone: a file's first or last row that holds the sum of its other rows.

Such a row can have any label, such as INDONESIA, Summe or Closing balance.
"""

from collections.abc import Sequence
from decimal import Decimal

from karhutla_dq.names import fold
from karhutla_dq.readers.load import FILE_NUMBER, LOADED, Load

_FEWEST_TERMS = 3
_MOST_ROUNDING = Decimal("0.002")
# A smaller whole number is the sum of the others by chance too often: in one column of several, or in all of them.
_LEAST_IN_ONE, _LEAST_IN_ALL = 100, 20


def end_totals(load: Load, amounts: Sequence[str], *, by_file: bool) -> list[int]:
    """The numbers of such rows among those loaded, from 1. `amounts` has the SQL of each column's exact numbers."""
    if not amounts:
        return []
    # rowid is quicker, but a column of that name hides it.
    number = "row_number() OVER () - 1" if "rowid" in map(fold, load.loaded_types()) else "rowid"
    names = [f"a{index}" for index in range(len(amounts))]
    values = ", ".join(f"{sql} AS {name}" for sql, name in zip(amounts, names, strict=True))
    rows = f"(SELECT {FILE_NUMBER if by_file else 0} AS file, {number} AS n, {values} FROM {LOADED})"
    sums = ", ".join(f"sum({name})" for name in names)
    files = load.run(f"SELECT min(n), max(n), {sums} FROM {rows}{' GROUP BY file' * by_file} HAVING count(*) > 3")
    if not files:
        return []
    ends = ", ".join(str(end) for each in files for end in each[:2])
    own = {n: values for _, n, *values in load.run(f"FROM {rows} WHERE n IN ({ends})")}
    found = []
    for first, last, *totals in files:
        file = range(first, last + 1)
        for end in (last, first):
            matched = [
                value
                for name, value, total in zip(names, own[end], totals, strict=True)
                if value and _is_half(value, total, len(file)) and _is_a_sum(load, rows, name, value, file)
            ]
            if _is_no_chance(matched, sum(map(bool, own[end]))):
                found.append(end + 1)
                break
    return sorted(found)


def _is_half(value: Decimal, total: Decimal, rows: int) -> bool:
    """True if the other rows add up to this value, but for what rounding each to its last digit can do."""
    last_digit = Decimal(1).scaleb(min(0, int(Decimal(value).normalize().as_tuple().exponent)))
    return abs(2 * value - total) <= min(last_digit * rows / 2, abs(value) * _MOST_ROUNDING)


def _is_a_sum(load: Load, rows: str, name: str, value: Decimal, file: range) -> bool:
    """False if few rows add up to it, or another row has the same amount and the rest cancel out."""
    [(terms, same)] = load.run(
        f"SELECT count_if({name} <> 0) - 1, count_if({name} = {Decimal(value):f}) FROM {rows} "
        f"WHERE n BETWEEN {file[0]} AND {file[-1]}"
    )
    return bool(terms >= _FEWEST_TERMS and same == 1)


def _is_no_chance(matched: Sequence[Decimal], amounts: int) -> bool:
    least = _LEAST_IN_ALL if len(matched) == amounts else _LEAST_IN_ONE
    return len(matched) > 1 or any(abs(value) >= least or value % 1 for value in matched)
