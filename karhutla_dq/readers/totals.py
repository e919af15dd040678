"""Finds rows of totals and subtotals, which would double a sum, and tells them from a firm such as Total Energies.

The pass that loads a file only marks the rows whose label could be a total's. If there are any, a second pass gathers
what else is known of them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby

from karhutla_dq.errors import DataError
from karhutla_dq.names import quote
from karhutla_dq.readers.cells import Content, Row, cells_at, content_of, filled, usual_content
from karhutla_dq.readers.figures import Figures
from karhutla_dq.readers.load import FILE_NUMBER, LOADED, Load
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.text_column import TEXT

_WORD = "(?:(?:grand|sub)[- ]?)?(?:total(?:s|e|es)?|totaal|jumlah)"
PLAIN_LABEL = rf"[-*=_ ]*{_WORD}(?: *:.*| (?:for|of|keseluruhan|general|général)\b.*|[-*=_. ]*)"
"""A label that is the word alone, or goes on as no name does."""
_SURE_LABEL = re.compile(r"(?i).*\b(?:grand|sub)[- ]?total.*|.*total.*:.*|total (?:for|of)\b.*")
_LABEL = rf"(?i)[-*=_ ]*{_WORD}(?:[-*=_.: (].*)?|.*[- (]{_WORD}[-*=_.:) ]*"
_WORDS_ALONE = ("Total", "TOTAL", "Subtotal", "SUBTOTAL", "Grand Total", "Jumlah")
_SIDES = {"d", "c", "k", "dr", "cr", "db", "debit", "credit", "debet", "kredit", "dbit", "crdt"}
_LABEL_COLUMNS = 3
_AMOUNT_COLUMNS = 8
TOTALS_SAMPLE = 20
_SAMPLE_COLUMNS = 64
_KEEP = "keep such rows as data with --keep-totals (read option skip_totals: false)"


class Totals:
    """The search for totals in one table, whose first rows show where labels and amounts lie."""

    def __init__(self, load: Load, names: Sequence[str], width: int, sample: Sequence[Row]) -> None:
        """`sample` has the first `width` of the columns in `names`."""
        self._load = load
        self._names = names
        first_rows = (row[:_SAMPLE_COLUMNS] for row in sample[:TOTALS_SAMPLE])
        self._sample = [row for row in first_rows if filled(row) and not any(map(_is_label, row))]
        self._sample = [row for row in self._sample if not _has_only_amounts(row)] or self._sample
        if self._sample and not self._sample[-1][0]:
            self._sample.pop()  # it may be a total with no label
        self._usual = [usual_content(self._sample, index) for index in range(min(width, _SAMPLE_COLUMNS))]
        self._always_filled = [index for index in range(len(self._usual)) if all(cells_at(self._sample, index))]
        texts = [index for index, usual in enumerate(self._usual) if usual in (Content.TEXT, Content.NOTHING)]
        self._later_labels = [names[index] for index in texts[:_LABEL_COLUMNS] if index]
        self.sought = len(names) > 1 and load.read.skip_totals is not False
        self._labelled: set[int] = set()
        """The files that had totals with a label."""
        self._settled: set[int] = set()
        """Those in which these add up the other rows, to the last. That shows the other rows to be data."""

    def is_labelled(self, loaded: Mapping[str, str | None]) -> str:
        """SQL: could this row's first filled cell, or one of its first cells of text, be the label of a total?

        `loaded` has the types of the columns that are being loaded, which are cheaper to search afterwards: a label
        breaks a column's type, so that the rows are read again, or `has_word_alone` finds it.
        """
        if not self.sought:
            return "false"
        loaded = {} if self._load.read.null_values else loaded  # a label may be loaded as NULL
        first, others = quote(self._names[0]), map(quote, self._later_labels)
        first_filled = f"coalesce({', '.join(map(quote, self._names))})"
        # Searching each cell would slow the read by a quarter. In a row with no gap, a later label is the word alone.
        has_gaps = " OR ".join(f"{quote(self._names[index])} IS NULL" for index in {0, *self._always_filled[:8]})
        anywhere = " OR ".join(f"regexp_full_match({cell}, {literal(_LABEL)})" for cell in (first_filled, *others))
        hints = [has_gaps, *(_is_word_alone(name) for name in self._later_labels if name not in loaded)]
        if loaded.get(self._names[0]) in (None, TEXT):
            hints += [f"contains({first}, 'ota') OR contains({first}, 'OTA') OR ({first} >= 'JUM' AND {first} < 'Jun')"]
        return f"CASE WHEN {' OR '.join(hints)} THEN {anywhere} END"

    def has_word_alone(self, loaded: Mapping[str, str | None]) -> str:
        """SQL on the loaded rows: is one of this row's first cells of text just a word such as Total?"""
        texts = [name for name in self._later_labels if self.sought and name in loaded and loaded[name] in (None, TEXT)]
        return " OR ".join(map(_is_word_alone, texts)) or "false"

    def drop_by_labels(self, scan: str) -> None:
        """Leaves out the totals among the rows of `scan`. Unless `skip_totals` is set, they are asked about."""
        found = list(self._judged(scan))
        if doubtful := next((row for row, sure in found if not sure), None):
            raise self._doubtful(doubtful.number, doubtful.label)
        self._drop([row.number for row, _ in found], found[0][0].label if found else "")

    def drop_by_figures(self, kinds: Mapping[str, str | None], *, by_file: bool) -> None:
        """The same for the loaded rows that only their figures show to be totals. `kinds` has the columns' types."""
        amounts = []
        for index, name in enumerate(self._names):
            if kind := kinds.get(name):
                amounts += [quote(name)] * (kind == "BIGINT" or kind.startswith("DECIMAL"))
            elif name in kinds and self._usual[index : index + 1] == [Content.NUMBER]:
                amounts.append(self._number(index))
        if not self.sought or not amounts:
            return
        figures = Figures(self._load, amounts[-_AMOUNT_COLUMNS:], by_file=by_file)
        found = figures.totals(settled=self._settled, labelled=self._labelled, in_groups=not self._is_journal())
        if found.doubtful:
            raise self._doubtful(found.doubtful[0], "")
        self._drop(found.totals)

    def _is_journal(self) -> bool:
        """True if a column marks each row as a debit or a credit. One side of an entry is the sum of the other."""
        columns = ({cell.lower() for cell in cells_at(self._sample, index)} for index in range(len(self._usual)))
        return any(len(values) == 2 and values <= _SIDES for values in columns)

    def _doubtful(self, number: int, label: str) -> DataError:
        return DataError(
            f"{self._place(number, label)} may hold totals, or be a row like the others. If it "
            f"is one of the last rows, leave it out with --skip-footer. Otherwise remove it, or {_KEEP}."
        )

    def _place(self, number: int, label: str) -> str:
        return f"{self._load.label}: row {number:,} of the data" + (f", {label!r}," if label else "")

    def _drop(self, numbers: list[int], first_label: str = "") -> None:
        """Leaves out these rows with a note, or asks whether it should."""
        if not numbers:
            return
        if self._load.read.skip_totals:
            self._load.note(f"left out {len(numbers):,} row{'s' * (len(numbers) > 1)} of totals")
        else:
            more = f", and so do {len(numbers) - 1:,} more" if numbers[1:] else ""
            self._load.ask(
                f"{self._place(numbers[0], first_label)} seems to hold totals{more}. Leave totals out with "
                f"--skip-totals (read option skip_totals: true), or {_KEEP}.",
                skip_totals=True,
            )
        rows = f'(SELECT *, row_number() OVER () AS "karhutla n" FROM {LOADED})'
        self._load.run(
            f'CREATE OR REPLACE TABLE {LOADED} AS SELECT * EXCLUDE ("karhutla n") FROM {rows} '
            f'WHERE "karhutla n" NOT IN (SELECT unnest({numbers})) ORDER BY "karhutla n"'
        )

    def _judged(self, scan: str) -> Iterator[tuple["_Candidate", bool]]:
        """Each row that seems to hold totals, and whether that is sure enough to leave it out."""
        amounts = [index for index, usual in enumerate(self._usual) if usual is Content.NUMBER][-_AMOUNT_COLUMNS:]
        candidates = self._candidates(scan, amounts)
        groups = self._groups(scan, candidates)
        for file, in_file in groupby(candidates, lambda row: row.file):
            rows, all_add_up = list(in_file), True
            sums = _RunningSums(amounts, rows[0].before)
            for row, following in zip(rows, [*rows[1:], None], strict=True):
                has_gaps = bool(self._sample) and any(not row.cells[index] for index in self._always_filled)
                sure = None
                if row.is_candidate and not (row.is_last and self._load.read.skip_footer == 0):
                    adds_up = sums.match(row, following, any_column=has_gaps)
                    sure = self._verdict(row, has_gaps, adds_up, (row.label_at, row.group.lower()) in groups)
                sums.note(row, is_total=sure is not None)
                if sure is not None:
                    self._labelled.add(file)
                    all_add_up &= adds_up
                    if all_add_up and row.is_last:
                        self._settled.add(file)
                    yield row, sure

    def _verdict(self, row: "_Candidate", has_gaps: bool, adds_up: bool, names_group: bool) -> bool | None:
        """True for a total, None for data, and False if it may be either."""
        others = [content_of(cell) for index, cell in enumerate(row.cells) if index != row.label_at and cell]
        if not row.label:
            return True if adds_up and has_gaps and Content.TEXT not in others and row.number > 2 else None
        if others and Content.NUMBER not in others:
            return None
        leads = not any(row.cells[: row.label_at])
        out_of_place = self._usual[row.label_at : row.label_at + 1] in ([Content.NUMBER], [Content.DATE])
        # A payment that is described as "Invoice total" has its own date or number before it, and no gaps.
        if (adds_up or names_group) and (leads or has_gaps or not row.group or (adds_up and names_group)):
            return True
        if out_of_place or (_SURE_LABEL.fullmatch(row.label) and (leads or has_gaps)):
            return True
        if not re.fullmatch(f"(?i){PLAIN_LABEL}", row.label):
            return True if has_gaps and row.label_at > 0 and leads else None
        described = Content.TEXT in map(content_of, row.cells[row.label_at + 1 :])
        if has_gaps or (not described and (leads or "sub" in row.label.lower())):
            return True
        return False if leads else None

    def _candidates(self, scan: str, amounts: Sequence[int]) -> list["_Candidate"]:
        """The marked rows, and each file's first and last rows."""
        own = {f"a{index}": self._number(index) for index in amounts}
        # Only the columns made here are passed on, so that no name of the user's can hide one.
        columns = [
            f"{FILE_NUMBER} AS file",
            "row_number() OVER () AS n",
            f"coalesce({self.is_labelled({})}, false) OR ({self._is_bare()}) AS marked",
            f"[{', '.join(map(quote, self._names))}] AS cells",
            *(f"{sql} AS {name}" for name, sql in own.items()),
        ]
        so_far = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"
        running = ", ".join(f"sum(CASE WHEN marked THEN 0 ELSE {name} END) {so_far}" for name in own)
        found = self._load.run(
            f"FROM (SELECT file, n, marked, lead(file) OVER () IS DISTINCT FROM file AS is_last, "
            f"lag(file) OVER () IS DISTINCT FROM file AS is_first, cells, [{', '.join(own)}], [{running}] "
            f"FROM (SELECT {', '.join(columns)} FROM ({scan})) WHERE list_any_value(cells) IS NOT NULL) "
            "WHERE marked OR is_last OR is_first ORDER BY n"
        )
        candidates = []
        for file, number, marked, is_last, _, texts, values, through in found:
            row = [(text or "").strip() for text in texts]
            label_at = next((index for index, cell in enumerate(row) if marked and _is_label(cell)), 0)
            before = [total - (0 if marked else value) for total, value in zip(through, values, strict=True)]
            unlabelled = is_last and not row[0] and number > 3 and self._load.read.skip_footer is None
            label = row[label_at] if marked else ""
            candidates.append(
                _Candidate(file, number, row, label, label_at, values, before, is_last, marked, marked or unlabelled)
            )
        return candidates

    def _is_bare(self) -> str:
        """SQL: is the row empty in the first column and in all that hold no numbers, as a total with no label is?"""
        others = [index for index, usual in enumerate(self._usual) if usual in (Content.TEXT, Content.DATE)]
        return " AND ".join(f"{quote(self._names[index])} IS NULL" for index in {0, *others}) if others else "false"

    def _number(self, index: int) -> str:
        """SQL: a cell's amount, however it is written, or 0. It serves to recognise a total, and is never loaded."""
        column = cells_at(self._sample, index)
        mark = self._load.read.decimal or ("," if any(re.search(r",\d\d?\D*$", cell) for cell in column) else ".")
        cell = quote(self._names[index])
        digits = f"try_cast(replace(regexp_replace({cell}, '[^0-9{mark}]', '', 'g'), ',', '.') AS DECIMAL(18, 4))"
        written = f"CASE WHEN regexp_matches({cell}, '[-(\N{MINUS SIGN}]') THEN -{digits} ELSE {digits} END"
        plain = f"try_cast({cell} AS DECIMAL(18, 4)), " if mark == "." else ""
        return f"coalesce({plain}{written}, 0)"

    def _groups(self, scan: str, candidates: Sequence["_Candidate"]) -> set[tuple[int, str]]:
        """The labels' other words, such as 001 in "001 Total", that are also values of the label's column or before."""
        groups, loaded = set(), self._load.loaded_types()
        for at in {row.label_at for row in candidates if row.group}:
            wanted = ", ".join({literal(row.group.lower()) for row in candidates if row.label_at == at and row.group})
            names = self._names[: at + 1][-_AMOUNT_COLUMNS:]
            rows = LOADED if all(loaded.get(name) == TEXT for name in names) else f"({scan})"
            values = f"SELECT DISTINCT unnest([{', '.join(map(quote, names))}]) AS cell FROM {rows}"
            found = self._load.run(f"FROM (SELECT lower(trim(cell)) AS v FROM ({values})) WHERE v IN ({wanted})")
            groups |= {(at, value) for (value,) in found}
        return groups


@dataclass(frozen=True)
class _Candidate:
    file: int
    number: int
    cells: Row
    label: str
    label_at: int
    amounts: Sequence[Decimal]
    before: Sequence[Decimal]
    """Each amount's sum over all the rows above that are not marked."""
    is_last: bool
    is_marked: bool
    is_candidate: bool
    """False for a row that only shows where its file starts or ends."""

    @property
    def group(self) -> str:
        return re.sub(rf"(?i)\b{_WORD}\b(?: (?:for|of)\b)?", "", self.label).strip("-*=_.:() ")


class _RunningSums:
    """Follows a file's amounts, to say whether a row holds the sum of the rows since the start or an earlier total."""

    def __init__(self, columns: Sequence[int], start: Sequence[Decimal]) -> None:
        self._columns = columns
        self._starts = [{total} for total in start]
        self._marked_data = [Decimal(0)] * len(columns)

    def match(self, row: _Candidate, following: _Candidate | None, *, any_column: bool) -> bool:
        matches = []
        for at, index in enumerate(self._columns):
            amount = row.amounts[at]
            # A running number is the sum of those above it in the third row.
            if index > row.label_at and amount and (any_column or amount != row.number):
                above = row.before[at] + self._marked_data[at] - amount in self._starts[at]
                heads_group = False
                if following and row.label and not row.group:
                    end = following.before[at] + (0 if following.is_marked else following.amounts[at])
                    heads_group = end - row.before[at] == amount
                matches.append(heads_group or (above and (row.number > 2 or not row.group)))
        return any(matches) if any_column else bool(matches) and all(matches)

    def note(self, row: _Candidate, *, is_total: bool) -> None:
        for at, amount in enumerate(row.amounts):
            if is_total:
                self._starts[at].add(row.before[at] + self._marked_data[at])
            elif row.is_marked:
                self._marked_data[at] += amount


def _is_word_alone(name: str) -> str:
    """SQL. Not IN, which DuckDB turns into a join that no zone map can skip."""
    return " OR ".join(f"{quote(name)} = '{word}'" for word in _WORDS_ALONE)


def _has_only_amounts(row: Row) -> bool:
    return not row[0] and set(map(content_of, row)) <= {Content.NOTHING, Content.NUMBER}


def _is_label(cell: str) -> bool:
    return bool(re.fullmatch(_LABEL, cell))
