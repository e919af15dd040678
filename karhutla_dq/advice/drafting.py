"""Drafts a suite from data, and questions the data: what looks like a fault is flagged, and not written into a rule.

One sample cannot show all that is normal. So a rule is critical only where other samples should agree, and a
stricter reading of the same evidence is a warning. So is a rule that the sample itself breaks, unless the fault is
overwhelming.
"""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from karhutla_dq.advice.personal import FEWEST_DIGITS, may_be_personal, personal_tag, words_of
from karhutla_dq.advice.profiling import Profiler, is_in_words
from karhutla_dq.backends.source import Dataset
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive, steps_of, table_of
from karhutla_dq.errors import DataError
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.names import fold
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Steps
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.table import MOMENTS, NUMBERS, Column, Table
from karhutla_dq.rules.types.statistics import quantiles
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import TRUE, untrue, when

_MOST_CATEGORIES = 60
_MOST_SLIPS = 20  # a value with more rows is no misspelling, however long the table
_RARE = 0.01
_KEY = re.compile(r"\b(id|uuid|guid|key|pk|code|no|number|ref|reference|nik|email)$")
_NEVER_NEGATIVE = re.compile(
    r"\b(amount|price|cost|fee|qty|quantity|count|age|distance|duration|speed|weight|mass|size|length|salary|jumlah|harga)\b"
)
_NO_VALUE = re.compile(r"[?._-]+|#?n/a|null|nan|undefined|#[a-z/0]+[!?]", re.IGNORECASE)
_NO_READING = re.compile(r"-99+(\.9+|\.0)|999+(\.9+|\.0)")
_SIGN = re.compile(r"^[-−]|[-−]+$|[+<>=≤≥#*%]")  # as in the grades C- and C+
_CLASSES = {"9": "[0-9]", "A": "[A-Z]", "a": "[a-z]"}
_EMAIL = r"^[^@ ]+@[^@ ]+\.[^@ .]+$"


@dataclass
class Draft:
    expectations: list[dict[str, Any]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Notes on what looks wrong in the data. They may quote values, but only of columns that are not personal."""
    tags: dict[str, str] = field(default_factory=dict)
    """The columns that look personal."""
    overwhelming: set[str] = field(default_factory=set)
    """The rules that stay critical though the sample breaks them, by name."""

    def suite(self, name: str) -> dict[str, Any]:
        return {"name": name, "expectations": self.expectations}

    def add(self, kind: str, name: str, critical: bool = True, **arguments: Any) -> None:
        severity = "critical" if critical else "warning"
        self.expectations.append(
            {"type": f"expect_{kind}", "kwargs": arguments, "meta": {"name": name}, "severity": severity}
        )


def draft_suite(dataset: Dataset, tagged: Collection[str] = (), masked: Collection[str] = ()) -> Draft:
    """No value of a `tagged` column is written down, and a `masked` one is not read. Both hold folded names."""
    table = table_of(dataset)
    planner = Planner.of(dataset)
    if not planner.rows:
        raise DataError(f"{dataset.label} has no rows to draft a suite from. Give a sample that has some")
    draft = Draft()
    draft.add("table_row_count_to_be_between", "has_rows", min_value=1)
    draft.add("table_columns_to_match_set", "has_its_columns", column_set=list(table.types), exact_match=False)
    profiler = Profiler(table, planner)
    drafters = [
        _ColumnDrafter(table, table.column(name), planner.rows, fold(name) in tagged, profiler)
        for name in table.types
        if fold(name) not in masked
    ]
    endings = drive({drafter: drafter.steps() for drafter in drafters}, profiler.measure)
    for drafter in drafters:
        draft.expectations += drafter.draft.expectations
        draft.doubts += drafter.draft.doubts
        draft.tags |= drafter.draft.tags
        draft.overwhelming |= drafter.draft.overwhelming
        if isinstance(ended := endings[drafter], RuleError):
            draft.doubts.append(f"{drafter.column.name}: it could not be profiled in full ({ended.code})")
    if drafters and not any(drafter.is_key for drafter in drafters):
        _draft_whole_rows(draft, planner, [drafter.column for drafter in drafters])
    _soften_broken_rules(draft, table, planner)
    return draft


def _soften_broken_rules(draft: Draft, table: Table, planner: Planner) -> None:
    """Runs the critical rules on the sample. One that fails on less than an overwhelming fault becomes a warning."""
    drafted, draft.expectations = draft.expectations, []
    names = {each["meta"]["name"] for each in drafted}
    steps = {
        index: steps_of(parse_rule(each), table, COUNTS_ONLY)
        for index, each in enumerate(drafted)
        if each["severity"] == "critical" and each["meta"]["name"] not in draft.overwhelming
    }
    judged = drive(steps, planner.measure)
    for index, each in enumerate(drafted):
        outcome = judged.get(index, Judgement(True, {}))
        if isinstance(outcome, Judgement) and outcome.success:
            draft.expectations.append(each)
        elif isinstance(outcome, Judgement) and "mostly" not in each["kwargs"]:
            draft.expectations.append(each | {"severity": "warning"})
            name, share = f"{each['meta']['name']}_mostly", outcome.result.get("unexpected_percent", 100) / 100
            if share <= _RARE and name not in names:
                draft.add(each["type"].removeprefix("expect_"), name, mostly=0.98, **each["kwargs"])


def _draft_whole_rows(draft: Draft, planner: Planner, columns: list[Column]) -> None:
    """For a table with no key, drafts a rule that no whole row appears twice."""
    repeats = Duplicates(tuple(column.value for column in columns), TRUE)
    found = planner.measure([repeats])[repeats]
    if len(columns) > 2 and not isinstance(found, RuleError) and found.rows <= max(2, _RARE * planner.rows):
        if found.rows:
            draft.doubts.append(f"{found.rows:,} rows are exact copies of one another")
        names = [column.name for column in columns]
        draft.add("compound_columns_to_be_unique", "no_row_twice", len(columns) > 5, column_list=names)


class _ColumnDrafter:
    def __init__(self, table: Table, column: Column, rows: int, tagged: bool, profiler: Profiler) -> None:
        self.table = table
        self.column = column
        self.rows = rows
        self.personal = tagged
        self.profiler = profiler
        self.is_key = False
        self.draft = Draft()
        self._words = words_of(column.name)

    def steps(self) -> Steps[None]:
        column = self.column
        ends = [Aggregate("min", column.value), Aggregate("max", column.value)]
        has_ends = column.kind in NUMBERS - {Kind.BOOLEAN} and not self.personal
        present, *extremes = yield Count(column.present), *(ends if has_ends else ())
        counts: dict[str, int] = {}
        shapes, few = Counter[str](), False
        if column.kind is Kind.TEXT:
            counts, shapes = yield from self.profiler.values_and_shapes(column, present, personal=self.personal)
            few = len(counts) <= _MOST_CATEGORIES and sum(counts.values()) == present
            counts = counts if few or is_in_words(shapes, present) else {}
        elif column.kind is Kind.INTEGER and (not has_ends or len(str(extremes[1])) >= FEWEST_DIGITS):
            shapes = yield from self.profiler.shapes(column)
        if tag := personal_tag(column.name, shapes, list(counts)):
            self.personal, self.draft.tags[column.name] = True, tag
        self._presence(present)
        if not present:
            return
        if column.kind in (Kind.TEXT, Kind.INTEGER):
            yield from self._uniqueness(present)
        if column.kind is Kind.TEXT:
            few &= present >= 4 * len(counts)
            if few and not (self.personal or may_be_personal(column.name, shapes, list(counts))):
                self._categories(counts, present)
            elif tag not in ("pii.name", "pii.address"):  # what these share in one sample is chance
                self._format(shapes, present, tag)
        elif column.kind in MOMENTS | NUMBERS - {Kind.BOOLEAN}:
            if 2 * present > self.rows:  # a column of a file that holds no value has no type
                names = ["date", "timestamp"] if column.kind in MOMENTS else ["int", "float", "decimal"]
                self._rule("values_to_be_in_type_list", "type", type_list=names)
            varies = has_ends and extremes[0] != extremes[1]
            if varies and not (self.personal or self.is_key or _KEY.search(self._words)):
                yield from self._numbers(present)

    def _rule(self, kind: str, title: str, critical: bool = True, **arguments: Any) -> None:
        self.draft.add(f"column_{kind}", f"{self.column.name}_{title}", critical, column=self.column.name, **arguments)

    def _graded_rule(self, kind: str, title: str, certain: bool, **arguments: Any) -> None:
        """Drafts a critical rule if `certain`. Otherwise drafts a warning, and a critical rule that allows 2%."""
        self._rule(kind, title, certain, **arguments)
        if not certain and self.rows >= 100:
            self._rule(kind, f"mostly_{title}", mostly=0.98, **arguments)

    def _doubt(self, count: int, what: str) -> None:
        self.draft.doubts.append(f"{self.column.name}: {count:,} row{'s' * (count > 1)} {what}")

    def _presence(self, present: int) -> None:
        missing = 1 - present / self.rows
        if not missing:
            # An instrument misses a reading now and then. A record seldom lacks its code or its date.
            from_text = self.column.inferred or self.table.loaded
            measured = self.column.kind is Kind.FLOAT or (self.column.kind is Kind.DECIMAL and from_text)
            self._graded_rule("values_to_not_be_null", "present", not measured and self.rows >= 20)
        elif missing < 0.2:
            for title, critical, allowed in (
                ("usually", False, 2 * missing + 0.01),
                ("mostly", True, 3 * missing + 0.2),
            ):
                self._rule("values_to_not_be_null", f"{title}_present", critical, mostly=round(1 - allowed, 2))

    def _uniqueness(self, present: int) -> Steps[None]:
        named = bool(_KEY.search(self._words))
        first = self.column.name == next(iter(self.table.types))
        if not (named or (first and present >= 20)):
            return
        most = max(2 * (present >= 20), 2 * _RARE * present) if named else 0
        if (repeated := (yield from self.profiler.repeated_rows(self.column, most))) <= most:
            self.is_key = True
            self._rule("values_to_be_unique", "unique", first or not repeated)
            if repeated:
                self._doubt(repeated, "sharing a value, in what looks like a key")

    def _categories(self, counts: dict[str, int], present: int) -> None:
        allowed: dict[str, int] = {}
        for value, count in counts.items():
            likelier = (other for other, often in allowed.items() if often >= 10 * count and count <= _MOST_SLIPS)
            meant = next((other for other in likelier if _is_misspelling(value, other)), None)
            if allowed and (not value.strip() or (count <= max(1, _RARE * present) and _NO_VALUE.fullmatch(value))):
                self._doubt(count, f"with {value!r}, which looks like a missing value")
            elif meant is None:
                allowed[value] = count
            else:
                self._doubt(count, f"with {value!r}, which looks like {meant!r} misspelt")
                if count <= 3 and allowed[meant] >= 50 * count and _is_slip_of_the_finger(value, meant):
                    self.draft.overwhelming.add(f"{self.column.name}_known")
        # Where some values are rare, others may be rarer still, and absent from this sample.
        closed = 1 < len(allowed) <= 12 and min(allowed.values()) >= max(3, _RARE * present)
        if not closed:
            self.draft.overwhelming.clear()
        if len(allowed) > 1:
            self._graded_rule("values_to_be_in_set", "known", closed, value_set=sorted(allowed))
        else:
            self._rule("values_to_be_in_set", "known", False, value_set=sorted(allowed))

    def _format(self, shapes: Counter[str], present: int, tag: str | None) -> None:
        if tag == "pii.email" and 2 * sum(count for shape, count in shapes.items() if "@" in shape) > present:
            regex, certain = _EMAIL, True
        else:
            # Shapes that differ only in the lengths of their runs are one family.
            families: dict[str, Counter[str]] = {}
            for shape, count in shapes.items():
                families.setdefault(re.sub(r"([9Aa])\1+", r"\1", shape), Counter())[shape] = count
            usual = [family for family in families.values() if family.total() > max(1, _RARE * present)]
            sample = "".join(shape for family in usual for shape in family)
            covered = sum(family.total() for family in usual) >= min(0.98 * present, present - 1)
            # Words and sentences have no format, and a letter outside ASCII is a value's own.
            coded = sample.isascii() and ("9" in sample or "a" not in sample) and "a a" not in sample
            if not (covered and coded and 0 < len(usual) <= 4 and all(len(s) <= 60 for f in usual for s in f)):
                return
            regex = "^(" + "|".join(map(_pattern, usual)) + ")$" if len(usual) > 1 else f"^{_pattern(usual[0])}$"
            certain = len(usual) == 1 and present >= 20
        if odd := sum(count for shape, count in shapes.items() if not re.search(regex, shape)):
            self._doubt(odd, f"out of the usual format, {regex}")
        self._graded_rule("values_to_match_regex", "format", certain, regex=regex)
        self.profiler.note_matches(parse_rule(self.draft.expectations[-1]).check, shapes, present, present - odd)

    def _numbers(self, present: int) -> Steps[None]:
        column, edge = self.column, min(0.25, max(_RARE, 2 / present))
        ranked = yield from quantiles(self.table, column, (edge, 0.25, 0.5, 0.75, 1 - edge), "nearest")
        low, first, median, third, high = map(float, ranked)
        if not math.isfinite(high - low):
            return
        # A code for "no reading", such as -999, can be common enough to pass for the edge of the bulk.
        spread = third - first
        if _NO_READING.fullmatch(str(low)) and 0 < 12 * spread < first - low:
            low = first - spread
        if _NO_READING.fullmatch(str(high)) and 0 < 50 * spread < high - third:
            high = third + spread
        # Skewed columns have long tails, so the fences stand far from the bulk.
        reach = 12 * (high - low)
        tails = {"min": column.compared("<", low - reach), "max": column.compared(">", high + reach)}
        negative, zero, *beyond = yield (
            *(Count(test) for test in (column.compared("<", 0), column.is_in([0]), *tails.values())),
            *(Aggregate(end, when(test, column.value)) for end, test in tails.items()),  # type: ignore[arg-type]
        )
        floor, ceiling = _rounded(low - reach, math.floor), _rounded(high + reach, math.ceil)
        if negative <= max(1, present // 200) and low >= 0:
            floor = 0
            if negative:
                self._doubt(negative, "below 0, in a column that is otherwise never negative")
            # A temperature may be positive all summer. A column that piles up at 0 cannot go below it.
            never_negative = bool(_NEVER_NEGATIVE.search(self._words)) or zero > 4 * _RARE * present
            self._rule("values_to_be_between", "not_negative", never_negative, min_value=0)
        # In a column that is mostly one value, or in a short one, the bulk says little about the tails.
        certain = third > first and present >= 100
        for count, extreme in zip(beyond[:2], beyond[2:], strict=True):
            if count and third > first and (extreme > 0 or floor):
                self._doubt(
                    count, f"far from the rest, as far as {extreme:,.6g}, where most lie from {low:,.6g} to {high:,.6g}"
                )
        if reach:
            certain &= sum(beyond[:2]) <= max(2, present // 2000)  # more would be a long tail, not a slip
            if certain and beyond[1] and high - median <= 4 * spread:
                # With a short tail, a value ten times as far out as any other is no chance.
                value = column.value
                last, next_one = yield (
                    Aggregate("max", when(untrue(tails["max"]), value)),
                    Aggregate("min", when(column.compared(">", ceiling), value)),
                )
                if next_one is not None and float(next_one) - median > 10 * (float(last) - median):
                    self.draft.overwhelming.add(f"{column.name}_plausible")
            self._rule(
                "values_to_be_between",
                "plausible",
                certain,
                max_value=ceiling,
                **({"min_value": floor} if floor else {}),
            )
        if median > 0 and first > median / 4 and present >= 100 and high > 31:
            for title, critical, factor in (("usual_level", False, 1.5), ("same_unit", True, 5)):
                bounds = {
                    "min_value": _rounded(median / factor, math.floor),
                    "max_value": _rounded(median * factor, math.ceil),
                }
                self._rule("median_to_be_between", title, critical, **bounds)


def _is_misspelling(value: str, other: str) -> bool:
    """True if `value` looks like `other` misspelt. Short codes, and labels that differ in a number, never do."""
    if re.findall(_SIGN, value.strip()) != re.findall(_SIGN, other.strip()):
        return False
    plain, meant = (re.sub(r"[\W_]", "", text).casefold() for text in (value, other))
    if plain == meant:
        return bool(plain)
    if min(len(plain), len(meant)) < 3 or re.sub(r"\D", "", plain) != re.sub(r"\D", "", meant):
        return False
    if len(meant) < 4 or re.fullmatch(
        f"(un|in|non|dis|re|de|fe)?{re.escape(min(plain, meant, key=len))}", max(plain, meant, key=len)
    ):
        return False  # unpaid is no slip for paid
    return sorted(plain) == sorted(meant) or SequenceMatcher(None, plain, meant).ratio() >= 0.8


def _is_slip_of_the_finger(value: str, other: str) -> bool:
    """True if two words differ only in case, spaces round them, a doubled letter, or two neighbours swapped.

    One letter changed or added is not enough: Ireland is not Iceland, nor Nigeria Niger.
    """
    typed, meant = value.strip().casefold(), other.strip().casefold()
    if len(meant) < 6:
        return len(meant) > 2 and typed == meant
    swaps = (meant[:at] + meant[at + 1] + meant[at] + meant[at + 2 :] for at in range(len(meant) - 1))
    singled = {"".join(letter for letter, _ in groupby(word)) for word in (typed, meant)}
    # In a label of several words, the last may be a numeral: Class II is not Class I.
    return typed == meant or (meant.isalpha() and (typed in swaps or len(singled) == 1))


def _pattern(family: Counter[str]) -> str:
    """A regex for a family of shapes. A run of digits or letters has a fixed length if nearly all values agree."""
    ((commonest, count),) = family.most_common(1)
    runs = [[(mark, len(list(run))) for mark, run in groupby(shape)] for shape in family]
    fixed = count >= min(0.98 * family.total(), family.total() - 1) and count > 2
    pieces = []
    for position, (mark, run) in enumerate(groupby(commonest)):
        length = len(list(run))
        # A counter with no leading zeros grows a digit in time, unless it is long.
        exact = (fixed or all(each[position][1] == length for each in runs)) and (
            len(runs[0]) > 1 or mark != "9" or length > 4
        )
        repeat = "+" if not exact else f"{{{length}}}" if length > 1 else ""
        pieces.append(_CLASSES[mark] + repeat if mark in _CLASSES else re.escape(mark * length))
    return "".join(pieces)


def _rounded(value: float, toward: Any) -> float:
    """Rounds to two significant digits, with math.floor or math.ceil."""
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 1) if value else 1
    rounded = float(f"{toward(value / step) * step:.2g}")
    return int(rounded) if rounded.is_integer() and abs(rounded) < 1e15 else rounded
