"""Finds subtotals by their figures alone: rows that each hold the sum of the group above them, or of the one below.

They can have any labels, as provinces do among their districts. A column is followed from each end of its file, and
given up once more has gone by than any subtotal could hold. So an ordinary file costs only its first and last rows.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

LONGEST_GROUP = 100_000
_MOST_ROUNDING = 0.002
_STARTS_KEPT = 8
_LEVELS = 3
# How many times the largest amount may go by with no subtotal. Debits and credits cancel, so more may then.
_PATIENCE, _PATIENCE_WITH_SIGNS = 4, 30
# A smaller whole number is a sum by chance too often.
_LEAST_SUM = 20
# A sum that is this many times the amounts' common step is hardly ever one by chance.
_UNLIKELY = 1000
# Amounts that repeat more than this, as those of a price list do, add up by chance.
_FEWEST_DISTINCT = 0.8


class Subtotals(NamedTuple):
    rows: list[int]
    complete: bool
    """True if their groups cover the file. If not, or if they can do so in two ways, these rows are only likely."""


@dataclass(frozen=True, slots=True, eq=False)
class _Break:
    """A place where a group may start: the top of the file, or right after a row that may be a total."""

    count: int
    """The rows up to here."""
    running: float
    """Their sum."""
    data: float = 0
    """The sum of those that are no totals."""
    outer: tuple[float, ...] = (0,)
    """`data` at the places where a total of several groups may start."""
    before: "_Break | None" = None
    is_sum: bool = False
    """False if the total only repeats a single row, which shows nothing."""
    sums: int = 0

    def chain(self) -> list["_Break"]:
        found, each = [], self
        while each.before:
            found.append(each)
            each = each.before
        return found[::-1]


def subtotals_below_groups(rows: Iterable[tuple[int, float]], lowest: float, highest: float) -> Subtotals | None:
    """`rows` has the number and the amount of each row whose amount is not 0. Reverse them for totals above groups."""
    patience = max(highest, -lowest) * (_PATIENCE_WITH_SIGNS if lowest < 0 < highest else _PATIENCE)
    numbers: list[int] = []
    amounts: list[float] = []
    best = _Break(0, 0)
    starts, running, gone_by = [best], 0.0, 0.0
    disputed: set[_Break] = set()
    for number, amount in rows:
        found: list[_Break] = []
        for start in starts:  # The first test only saves time.
            if start.sums or abs(running - start.running - amount) <= abs(amount) * _MOST_ROUNDING:
                found += _ends(start, amount, running, amounts)
        numbers.append(number)
        amounts.append(amount)
        running, gone_by = running + amount, gone_by + abs(amount)
        if found:
            starts.append(latest := max(found, key=lambda each: each.sums))
            if any(not math.isclose(each.data, latest.data) for each in found):
                disputed.add(latest)
            if len(starts) > _STARTS_KEPT:
                starts.remove(next((each for each in starts[:-2] if each.before and not each.is_sum), starts[0]))
            if latest.sums > best.sums:
                best, gone_by = latest, 0
        elif len(amounts) == 1:  # It may be the grand total, or an opening balance.
            starts.append(_Break(1, running))
        if gone_by > patience or len(amounts) - best.count > LONGEST_GROUP:
            break
    else:
        chain = starts[-1].chain() if starts[-1].count == len(amounts) else []
        sums = {amounts[each.count - 1] for each in chain if each.is_sum}
        if sum(abs(each) >= _LEAST_SUM or each % 1 > 0 for each in sums) > 1:
            totals = [numbers[each.count - 1] for each in chain]
            skips_first = chain[0].before is not None and chain[0].before.count == 1
            grand = [numbers[0]] if skips_first and _is_near(amounts[0], chain[-1].data, len(amounts)) else []
            return Subtotals(grand + totals, complete=disputed.isdisjoint(chain))
    telling = [numbers[count - 1] for count in _beyond_chance(best, amounts)] if best.sums > 1 else []
    return Subtotals(telling, complete=False) if len(telling) > 1 else None


def _ends(start: _Break, amount: float, running: float, above: list[float]) -> Iterator[_Break]:
    """The break after this amount, if it is the total of the rows since `start`, or of earlier groups with them."""
    group, terms = running - start.running, len(above) - start.count
    data, outer = start.data + group, start.outer
    if terms and _is_near(amount, group, terms):
        is_sum = terms > 1 and amount not in above[start.count :]
    elif start.sums and any(_is_near(amount, data - base, len(above)) for base in outer):
        is_sum, outer = True, (0, *(*outer[1:], data)[-_LEVELS:])
    else:
        return
    yield _Break(len(above) + 1, running + amount, data, outer, start, is_sum, start.sums + is_sum)


def _is_near(amount: float, total: float, terms: int) -> bool:
    """True if they are equal, but for what rounding each term to the amount's last digit can do."""
    if (apart := abs(amount - total)) > abs(amount) * _MOST_ROUNDING:
        return False
    last_digit = next((step for places, step in enumerate((1, 0.1)) if round(amount, places) == amount), 0.01)
    return apart <= max(last_digit * min(terms, 10) / 2, abs(amount) * 1e-12)


def _beyond_chance(last: _Break, amounts: list[float]) -> list[int]:
    """The places of the chain's sums that have too many digits to be chance, as multiples of one price may be."""
    if len(set(amounts)) < _FEWEST_DISTINCT * len(amounts):
        return []
    step = math.gcd(*(round(amount * 100) for amount in amounts))
    return [
        each.count for each in last.chain() if each.is_sum and abs(amounts[each.count - 1]) * 100 >= _UNLIKELY * step
    ]
