"""Runs a regex on a batch of texts at once, with one bit for each byte. On short texts that is thrice RE2's speed.

The texts lie end to end, as Arrow holds them. A stream marks some of their bytes, and a character is marked at its last
byte. The state of a search is the stream of characters after which it can stand. So a step is a shift and a mask, and
a run of one class is an addition, whose carry travels to the run's end. The method is that of Cameron and others,
"Bitwise data parallelism in regular expression matching" (2014).
"""

import re
from functools import lru_cache, reduce
from operator import and_, or_
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from karhutla_dq.rules.search import Search
from karhutla_dq.sql.regex import EVERY_CHARACTER, Ranges, characters_of, parse

Array: TypeAlias = np.ndarray[Any, Any]
Stream: TypeAlias = Array
"""One long number, in words of 64 bits with the lowest first."""

LONGEST = 1000
"""The most bytes in one text. A carry travels a word at a time, and each step is a pass over the whole batch."""
_MOST_WORK = 2400
"""Passes over the text, times its bytes in a row. Past this RE2 is quicker, since it can stop early."""
_UNBOUNDED = 256  # a portable pattern counts no higher


class TooCostly(Exception):
    """These texts are too long for this pattern."""


class _State(NamedTuple):
    after: Stream
    at_start: bool
    """Whether the search can also stand before each text's first character."""

    def join(self, other: "_State") -> "_State":
        return _State(self.after | other.after, self.at_start or other.at_start)


def count_matches(search: Search, column: pa.Array, failed: list[str], most: int) -> int:
    """How many texts that are not NULL satisfy the search. The others, if not empty, fill `failed` up to `most`."""
    if column.type != pa.string():  # a user's connection may ask DuckDB for another layout
        raise TooCostly
    texts, present = _Texts(column), len(column) - column.null_count
    combine = and_ if search.match_on == "all" else or_
    found = reduce(combine, map(texts.search, search.patterns))
    count = _count(found)
    if len(failed) < most:
        rows = texts.rows_of(found if search.match_on == "none" else texts.lasts & ~found, most - len(failed))
        failed += [column[row].as_py() for row in rows]
    # An empty text has no bit, so Python is asked. DuckDB gives a NULL no bytes either.
    if reduce(combine, (re.search(pattern, "") is not None for pattern in search.patterns)):
        count += present - _count(texts.lasts)
    return present - count if search.match_on == "none" else count


class _Texts:
    def __init__(self, column: pa.Array) -> None:
        _, offsets, content = column.buffers()
        self._bounds = bounds = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        if np.diff(bounds).max(initial=0) > LONGEST:
            raise TooCostly
        self._data = data = np.frombuffer(content or b"", np.uint8, bounds[-1] - bounds[0], bounds[0])
        self._passes_left = _MOST_WORK * max(len(column), 1000) // max(len(data), 1)
        self._spend(8)
        self._marks = np.zeros((len(data) // 64 + 1) * 64, bool)
        self._marks[np.subtract(bounds, bounds[0], dtype=np.intp)] = True
        edges = _packed(self._marks)
        self._marks[len(data)] = False
        self.lasts = edges >> 1
        self.lasts[:-1] |= edges[1:] << 63
        every = np.full_like(edges, 2**64 - 1)
        every[-1] = (1 << len(data) % 64) - 1
        self._firsts, self._later = edges & every, every & ~edges
        self._codes: Array | None = None
        self._inner: Stream | None = None
        """The bytes that are not the last of their character."""
        self._lowest, self._highest = int(data.min(initial=0xFF)), int(data.max(initial=0))
        if self._highest > 0x7F:
            wide = np.flatnonzero(data > 0x7F)
            self._spend(4 + 60 * len(wide) // len(data))
            spelt = data[wide]
            self._wide_ends = wide[np.append(spelt[1:] >= 0xC0, True)]
            self._codes = np.frombuffer(str(spelt.data, "utf-8").encode("utf-32-le"), "<u4")
            self._mark([(0x80, 0xFF)])
            self._marks[self._wide_ends] = False
            self._inner = _packed(self._marks)
            every &= ~self._inner
        self._classes = {EVERY_CHARACTER: every}

    def search(self, pattern: str) -> Stream:
        """The last characters of the texts that match."""
        state = self._sequence(parse(pattern), _State(self._classes[EVERY_CHARACTER], True))
        if state.at_start:
            return self.lasts
        unfinished = (state.after & self.lasts != state.after).any()
        return self._run(state.after, EVERY_CHARACTER) & self.lasts if unfinished else state.after

    def rows_of(self, lasts: Stream, most: int) -> list[int]:
        """The first few rows whose last characters these are."""
        words = np.flatnonzero(lasts)[:most]
        bits = np.flatnonzero(np.unpackbits(lasts[words].view(np.uint8), bitorder="little"))[:most]
        places = (words[bits // 64] * 64 + bits % 64 + self._bounds[0]).astype(np.int32)
        return [row - 1 for row in self._bounds.searchsorted(places, "right").tolist()]

    def _sequence(self, nodes: Any, state: _State) -> _State:
        for operation, argument in nodes:
            match str(operation):
                case "AT" if str(argument) == "AT_BEGINNING":
                    state = _State(np.zeros_like(state.after), state.at_start)
                case "AT":
                    state = _State(state.after & self.lasts, False)
                case "BRANCH":
                    state = reduce(_State.join, (self._sequence(branch, state) for branch in argument[1]))
                case "MAX_REPEAT":
                    state = self._repeat(state, *argument)
                case _:
                    state = _State(self._step(state, characters_of(operation, argument)), False)
        return state

    def _repeat(self, state: _State, least: int, most: int, body: Any) -> _State:
        for _ in range(least):
            state = self._sequence(body, state)
        if most >= _UNBOUNDED and len(body) == 1 and str(body[0][0]) in ("LITERAL", "IN"):
            ranges = characters_of(*body[0])
            begun = state.after | self._step(state, ranges) if state.at_start else state.after
            return _State(self._run(begun, ranges), state.at_start)
        for left in reversed(range(most - least)):
            before, state = state, state.join(self._sequence(body, state))
            if left and np.array_equal(state.after, before.after):
                break
        return state

    def _step(self, state: _State, ranges: Ranges) -> Stream:
        """The characters of this class that come next."""
        self._spend(1)
        following = _shifted(state.after) & self._later
        if state.at_start:
            following |= self._firsts
        return (following if self._inner is None else _sum(following, self._inner)) & self._class(ranges)

    def _run(self, after: Stream, ranges: Ranges) -> Stream:
        """These characters, and those that follow them in an unbroken run of this class."""
        self._spend(3)
        members = self._class(ranges)
        road = (members if self._inner is None else members | self._inner) & self._later
        entries = _shifted(after) & road
        return after | (~_sum(entries, road) | entries) & road & members

    def _class(self, ranges: Ranges) -> Stream:
        if ranges not in self._classes:
            tests, negated = _ascii_tests(ranges, self._lowest, self._highest)
            if not tests and self._codes is None:
                return self._classes[EVERY_CHARACTER] if negated else np.zeros_like(self.lasts)
            self._spend(3 * len(tests) + 2)
            self._mark(tests)
            if self._codes is not None:
                self._marks[self._wide_ends] = _table(ranges)[self._codes] != negated
            marked = _packed(self._marks)
            self._classes[ranges] = self._classes[EVERY_CHARACTER] ^ marked if negated else marked
        return self._classes[ranges]

    def _mark(self, ranges: list[tuple[int, int]]) -> None:
        """Marks the bytes that lie in these ranges."""
        data, marks = self._data, self._marks[: len(self._data)]
        if not ranges:
            marks.fill(False)
        for index, (low, high) in enumerate(ranges):
            out = None if index else marks
            within = np.equal(data, low, out) if low == high else np.less_equal(data - low, high - low, out)
            if index:
                marks |= within

    def _spend(self, passes: int) -> None:
        self._passes_left -= passes
        if self._passes_left < 0:
            raise TooCostly


def _packed(marks: Array) -> Stream:
    return np.packbits(marks, bitorder="little").view("<u8")


def _count(stream: Stream) -> int:
    return int(np.bitwise_count(stream).sum())


def _shifted(stream: Stream) -> Stream:
    moved = stream + stream
    moved[1:] |= stream[:-1] >> 63
    return moved


def _sum(first: Stream, second: Stream) -> Stream:
    total = first + second
    carries = total < first
    while carries[:-1].any():
        total[1:] += carries[:-1]
        carries[1:] = carries[:-1] & (total[1:] == 0)
        carries[0] = False
    return total


@lru_cache(maxsize=4096)
def _ascii_tests(ranges: Ranges, lowest: int, highest: int) -> tuple[list[tuple[int, int]], bool]:
    """The class's ranges among these ASCII bytes or, if those are fewer, the ranges that it leaves out."""
    members = "".join("01"[member] for member in _table(ranges)[:0x80].tolist())
    runs = (re.compile(f"{bit}+").finditer(members, lowest, highest + 1) for bit in "10")
    inside, outside = ([(run.start(), run.end() - 1) for run in each] for each in runs)
    return (outside, True) if len(outside) < len(inside) else (inside, False)


@lru_cache(maxsize=32)
def _table(ranges: Ranges) -> Array:
    table = np.zeros(0x110000, bool)
    for low, high in ranges:
        table[low : high + 1] = True
    return table
