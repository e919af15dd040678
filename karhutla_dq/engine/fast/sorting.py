"""Finds repeated keys by sorting a number for each, in a quarter of the time and memory of grouping them.

An integer key with a narrow range is its own number. Any other is hashed, which only names candidates: values decide.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from karhutla_dq.backends.source import Source, rows_of
from karhutla_dq.engine.duplicates import by_grouping
from karhutla_dq.rules.metrics import Duplicates, Found
from karhutla_dq.sql.nodes import Literal, Op, Sql, conjuncts, joined

Numbers: TypeAlias = np.ndarray[Any, Any]

_AT_ONCE = 10_000_000
_IN_CACHE = 2**15
_MOST_PART_BITS = 6  # 64 open files
_MOST_CANDIDATES = 100_000  # with more, grouping all rows is quicker than listing them in a query
_MOST_LOOKUPS = 5000  # with more, a scan is quicker than fetching each row


class KeySort:
    """Takes each row's `number` through `add`, and gives the repeats in `found`. `stack` removes its files."""

    def __init__(self, source: Source, relation: Sql, metric: Duplicates, rows: int, stack: ExitStack) -> None:
        self._source, self._relation, self._metric, self._rows = source, relation, metric, rows
        self.gave_up = False
        """So many keys repeat that grouping them is quicker. It then needs no more rows."""
        self._is_first = True
        self._least = self._least_of_narrow_range()
        self._dtype: np.dtype[Any]
        if self._least is None:
            self._type, self._dtype = "UBIGINT", np.dtype("u8")
            number = Sql("(hash({}) >> 1)", joined(", ", metric.key))
        else:
            self._type, self._dtype = "UINTEGER", np.dtype("u4")
            number = Sql("(CAST({} AS BIGINT) - {})", *metric.key, Literal(self._least))
        # Never 0, which stands for a row that is not examined.
        self._own = Sql(f"CAST({{}} + 1 AS {self._type})", number)
        self.number = Sql(f"CASE WHEN {{}} THEN {{}} ELSE CAST(0 AS {self._type}) END", metric.where, self._own)
        self._bits = min((max(rows - 1, 0) // _AT_ONCE).bit_length(), _MOST_PART_BITS)
        parts = range(2**self._bits if self._bits else 0)
        self._files = [stack.enter_context(TemporaryFile()) for _ in parts]  # noqa: SIM115
        self._held, self._count = np.empty(0 if self._files else rows, self._dtype), 0

    def _least_of_narrow_range(self) -> int | None:
        # A NULL has a hash, but it is no number.
        if len(self._metric.key) > 1 or Op.PRESENT(*self._metric.key) not in conjuncts(self._metric.where):
            return None
        # DuckDB settles the test of the type while planning, and knows a stored column's ends without a scan.
        template = "SELECT min({0}), max({0}) FROM {1} WHERE typeof({0}) IN ('SMALLINT', 'INTEGER', 'BIGINT')"
        ((least, most),) = rows_of(self._source, Sql(template, *self._metric.key, self._relation))
        return least if least is not None and most - least < 2**32 - 1 else None

    def add(self, column: pa.Array) -> None:
        # From the buffer, since pyarrow's own conversion imports pandas.
        numbers = np.frombuffer(column.buffers()[1], self._dtype, len(column), self._dtype.itemsize * column.offset)
        if self._is_first:
            self._is_first, self.gave_up = False, self._least is None and self._often_repeat(numbers)
        if self.gave_up:
            return
        if not self._files:
            start, self._count = self._count, self._count + len(numbers)
            self.gave_up = self._count > len(self._held)  # the table has grown since it was counted
            if not self.gave_up:
                self._held[start : self._count] = numbers
            return
        # Equal numbers wait in the same file. Multiplying spreads keys that count in steps.
        numbers = numbers if numbers.all() else numbers[numbers != 0]
        owners = (numbers.astype(np.uint32) * np.uint32(0x9E3779B1) >> (32 - self._bits)).astype(np.uint8)
        ends = np.bincount(owners, minlength=len(self._files)).cumsum()
        for file, piece in zip(self._files, np.split(numbers[owners.argsort(kind="stable")], ends[:-1]), strict=True):
            file.write(piece.data)
        # One key can fill a file, which is sorted in memory.
        most = 2 * max(_AT_ONCE, self._rows >> self._bits) * self._dtype.itemsize
        self.gave_up = any(file.tell() > most for file in self._files)

    def _often_repeat(self, first: Numbers) -> bool:
        ordered = np.sort(first[first != 0])
        surplus = np.count_nonzero(ordered[1:] == ordered[:-1])
        return bool(2 * surplus > len(first) or len(_repeated(ordered)) * self._rows > _MOST_CANDIDATES * len(first))

    def found(self) -> Found:
        if self.gave_up:
            return by_grouping(self._source, self._relation, self._metric)
        repeated: list[Numbers] = []
        copies: list[Numbers] = []
        for part in self._parts():
            places = _suspects(part) if self._least is None else None
            ordered = part if places is None else part[places]
            ordered.sort()
            repeated.append(_repeated(ordered[ordered.searchsorted(self._dtype.type(1)) :]))
            if sum(map(len, repeated)) > (_MOST_CANDIDATES if self._least is None else _AT_ONCE):
                return by_grouping(self._source, self._relation, self._metric)
            copies.append(ordered.searchsorted(repeated[-1], "right") - ordered.searchsorted(repeated[-1]))
        numbers, counts = np.concatenate(repeated), np.concatenate(copies)
        if not len(numbers):
            return Found(0, 0)
        if self._least is not None:
            commonest = np.lexsort((numbers, -counts))[: self._metric.examples or 0]
            examples = [((int(numbers[at]) - 1 + self._least,), int(counts[at])) for at in commonest]
            return Found(int(counts.sum()), len(numbers), examples or ())
        in_order = not self._files and not self._metric.where.scope  # a condition may have kept rows out of the scan
        if places is not None and in_order and counts.sum() <= _MOST_LOOKUPS and self._has_rowid():
            # In a stored table with no deletes, a row's place is its rowid. Elsewhere this finds too few.
            rowids = _among(Sql("rowid"), places[np.isin(part[places], numbers)], "BIGINT")
            found = by_grouping(self._source, self._relation, self._metric, rowids)
            if found.rows == counts.sum():
                return found
        return by_grouping(self._source, self._relation, self._metric, _among(self._own, numbers, self._type))

    def _has_rowid(self) -> bool:
        """True if the relation has a rowid. It asks in a way that cannot fail, since a failure would be audited."""
        probe = Sql("SELECT (SELECT typeof(rowid) FROM {} LIMIT 1) FROM (SELECT FALSE AS rowid)", self._relation)
        return rows_of(self._source, probe) == [("BIGINT",)]

    def _parts(self) -> Iterator[Numbers]:
        if not self._files:
            yield self._held[: self._count]
        for file in self._files:
            file.seek(0)
            yield np.fromfile(file, self._dtype)


def _among(value: Sql, numbers: Numbers, type_name: str) -> Sql:
    listed = Sql("from_json({}, {})", Literal(str(numbers.tolist())), Literal(f'["{type_name}"]'))
    return Sql("({} IN (SELECT unnest({})))", value, listed)


def _repeated(ordered: Numbers) -> Numbers:
    """The numbers that repeat in a sorted array, once each."""
    seconds = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.concatenate([seconds[:1], seconds[1:][seconds[1:] != seconds[:-1]]])


def _suspects(hashes: Numbers) -> Numbers:
    """The positions of the hashes that may repeat, found by sorting only their low halves."""
    halves = hashes.astype(np.uint32)
    halves.sort()
    suspect = np.zeros(2**20, bool)
    suspect[_repeated(halves) & 2**20 - 1] = True
    del halves
    places = [np.empty(0, np.intp)]
    for start in range(0, len(hashes), _IN_CACHE):
        chunk = hashes[start : start + _IN_CACHE]
        within = np.flatnonzero(suspect.take(chunk.view(np.int64) & 2**20 - 1))
        places.append(within[chunk[within] != 0] + start)
    return np.concatenate(places)
