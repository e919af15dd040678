"""Compares two sets of totals group by group. The verdict and the list of breaks come from the same SQL."""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction

from karhutla_dq.formats.controls.totals import TOTAL, Totals, key_labels
from karhutla_dq.names import fold
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.surroundings import Combined, Surroundings
from karhutla_dq.sql.nodes import Literal, Name, Sql, cast, joined

OURS, THEIRS = "karhutla ours", "karhutla theirs"


@dataclass(frozen=True)
class Comparison:
    ours: Totals
    theirs: Totals
    """A percentage is one of these."""
    keys: tuple[str, ...]
    titles: tuple[str, str]
    """What a list of breaks calls the two sides."""
    tolerance: str
    needs_both_sides: bool
    """True if a group on one side only is a break whatever its total. Otherwise it counts as 0 on the other."""

    def judge(self, surroundings: Surroundings) -> Judgement:
        figures = Sql("count(*), count(*) FILTER ({}), {}", self._is_break, self._digest)
        ((groups, breaks, digest),) = surroundings.fetch(self._query(figures))
        if not groups:
            raise RuleError(ErrorCode.NO_DATA, "neither side has a row to compare")
        named = {"breaks_digest": digest} if breaks and self.needs_both_sides else {}
        return Judgement(not breaks, {"group_count": groups, "unexpected_count": breaks} | named)

    def breaks(self) -> Combined:
        """Each break's keys, both totals and their difference, the largest difference first."""
        labels = key_labels(len(self.keys))
        titles: dict[str, str] = {}
        for title in (*self.keys, *self.titles, "difference"):
            while fold(title) in titles:
                title += "_"
            titles[fold(title)] = title
        values = (*labels, Sql("ours"), Sql("theirs"), Sql("difference"))
        pairs = zip(values, map(Name, titles.values()), strict=True)
        shown = joined(", ", (Sql("compared.{} AS {}", *pair) for pair in pairs))
        order = joined(", ", (Sql("abs(compared.difference) DESC"), *(Sql("compared.{}", key) for key in labels)))
        return self._query(shown, Sql("WHERE {} ORDER BY {}", self._is_break, order))

    @property
    def _digest(self) -> Sql:
        """A hash of each break's keys, sides and difference, by which a waiver knows the breaks that were seen."""
        facts = [Sql("compared.{}", key) for key in key_labels(len(self.keys))]
        facts += map(Sql, ("compared.ours IS NULL", "compared.theirs IS NULL", "compared.difference"))
        texts = joined(", ", (Sql("CAST({} AS VARCHAR)", fact) for fact in facts))
        # With CASE, only the breaks are turned into text.
        listed = Sql("list(CASE WHEN {0} THEN [{1}] END) FILTER ({0})", self._is_break, texts)
        return Sql("sha256(CAST(list_sort({}) AS VARCHAR))", listed)

    @property
    def _scale(self) -> int:
        return max(self.ours.scale, self.theirs.scale)

    @property
    def _is_break(self) -> Sql:
        allowed = Decimal(self.tolerance.removesuffix("%"))
        if self.tolerance.endswith("%"):
            # Whole factors, since a division would be done in floats.
            share = Fraction(allowed) / 100
            template = "abs(compared.difference) * {} > abs(coalesce(compared.theirs, 0)) * {}"
            too_far = Sql(template, Literal(share.denominator), Literal(share.numerator))
        else:
            allowed = allowed.quantize(Decimal(1).scaleb(-self._scale), ROUND_FLOOR, Context(prec=80))
            too_far = Sql("abs(compared.difference) > {}", self._exact(Literal(f"{allowed:f}")))
        one_sided = "compared.ours IS NULL OR compared.theirs IS NULL OR " * self.needs_both_sides
        return Sql(f"({one_sided}{{}})", too_far)

    def _exact(self, value: Sql) -> Sql:
        return cast(value, f"DECIMAL(38,{self._scale})")

    def _query(self, selected: Sql, *clauses: Sql) -> Combined:
        """A SELECT on `compared`, which has a row for each group of either side. A side that lacks it is NULL."""
        labels, total = key_labels(len(self.keys)), Sql("coalesce({}, 0)", self._exact(TOTAL))
        ours, theirs = (
            Sql("(SELECT {} FROM {})", joined(", ", (*labels, Sql("{} AS total", total))), Name(side.part.name))
            for side in (self.ours, self.theirs)
        )
        same = joined(" AND ", (Sql("a.{0} IS NOT DISTINCT FROM b.{0}", key) for key in labels), Literal(True))
        figures = "a.total AS ours, b.total AS theirs, coalesce(a.total, 0) - coalesce(b.total, 0) AS difference"
        columns = joined(", ", (*(Sql("coalesce(a.{0}, b.{0}) AS {0}", key) for key in labels), Sql(figures)))
        template = "SELECT {} FROM (SELECT {} FROM {} AS a FULL JOIN {} AS b ON {}) AS compared"
        select = joined(" ", (Sql(template, selected, columns, ours, theirs, same), *clauses))
        return Combined(select, (self.ours.part, self.theirs.part))
