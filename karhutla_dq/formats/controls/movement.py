"""`movement`: each group's total has not moved far since the day, the month or the validation before."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import date

from karhutla_dq.formats.controls.comparison import OURS, THEIRS, Comparison
from karhutla_dq.formats.controls.config import MovementConfig
from karhutla_dq.formats.controls.control import ControlOverTime, rows_of, surroundings_of, too_little_history, worst
from karhutla_dq.formats.controls.totals import TOTAL, Totals, in_words, key_labels
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.surroundings import Combined, Figures, GivenRows, Part, TextRows
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Literal, Op, cast, joined

MOST_KEPT_GROUPS = 200_000


class Movement(ControlOverTime, MovementConfig):
    def describe(self) -> str:
        before = f"the {self.grain} before" if self.partition else "the last passing validation"
        return f"{in_words(self, self.by)} is within {self.within} of that of {before}"

    def worth_keeping(self, figures: Sequence[Figures]) -> Sequence[Figures]:
        return figures[-2:]

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        surroundings = surroundings_of(table)
        comparisons = self._comparisons(table)
        return worst([each.judge(surroundings) if each else too_little_history(0, 1) for each in comparisons])

    def breaks(self, table: Table) -> Combined | None:
        comparisons = filter(None, reversed(self._comparisons(table)))
        return next((each.breaks() for each in comparisons if not each.judge(surroundings_of(table)).success), None)

    def _comparisons(self, table: Table) -> list[Comparison | None]:
        """One for each period to judge. None where there is nothing before it."""
        if not self.partition:
            return [self._with_last_pass(table)]
        found, judged = self.periods(table)
        places = ((period, bisect_left(found, period)) for period in judged)
        return [self._between(table, period, found[place - 1]) if place else None for period, place in places]

    def _between(self, table: Table, period: date, before: date) -> Comparison:
        side = self.own_side(table)
        ours = side.totals(OURS, self.sum, self.by, self.among(side, period))
        theirs = side.totals(THEIRS, self.sum, self.by, self.among(side, before))
        length = 10 if self.grain == "day" else 7
        titles = str(period)[:length], str(before)[:length]
        return Comparison(ours, theirs, self.by, titles, self.within, needs_both_sides=False)

    def _with_last_pass(self, table: Table) -> Comparison | None:
        surroundings, (part, _) = surroundings_of(table), self.own_side(table).totals(OURS, self.sum, self.by)
        assert isinstance(part, Part)
        as_text = joined(", ", (cast(name, "VARCHAR") for name in (*key_labels(len(self.by)), TOTAL)))
        query = rows_of(part, as_text)
        groups = surroundings.fetch(Combined(Op.LIMIT(query.select, Literal(MOST_KEPT_GROUPS + 1)), query.parts))
        if len(groups) > MOST_KEPT_GROUPS:
            problem = f"with no partition, it keeps the totals of at most {MOST_KEPT_GROUPS:,} groups. Name fewer keys"
            raise RuleError(ErrorCode.BAD_ARGUMENT, problem)
        earlier = surroundings.past(self.series).earlier
        surroundings.keep(self.series, groups)
        if not earlier:
            return None
        ours, theirs = self._given(OURS, groups), self._given(THEIRS, earlier[-1].groups)
        return Comparison(ours, theirs, self.by, ("now", "before"), self.within, needs_both_sides=False)

    def _given(self, name: str, groups: TextRows) -> Totals:
        columns = tuple(label.name for label in (*key_labels(len(self.by)), TOTAL))
        scale = max((len((total or "").partition(".")[2]) for *_, total in groups), default=0)
        return Totals(GivenRows(name, columns, tuple(map(tuple, groups))), scale)
