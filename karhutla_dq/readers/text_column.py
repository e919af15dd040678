"""A loaded column that is still text, while its values are brought to their standard spelling."""

from collections import Counter
from collections.abc import Collection, Sequence

from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load, option
from karhutla_dq.readers.questions import Answer
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import Shape, matches, shape_sql

TEXT = "VARCHAR"


class TextColumn:
    def __init__(self, load: Load, name: str) -> None:
        self.load = load
        self.name = name
        self.value = f"trim({quote(name)})"
        self.respelled = False
        self._count_shapes()

    def _count_shapes(self) -> None:
        rows = self.load.run(
            f"SELECT {shape_sql('v')}, count(*), min(v) "
            f"FROM (SELECT {self.value} AS v FROM {LOADED} WHERE {quote(self.name)} IS NOT NULL) GROUP BY 1"
        )
        self.counts = Counter({Shape[shape]: rows for shape, rows, _ in rows})
        self._examples: dict[Shape, str] = {Shape[shape]: example for shape, _, example in rows}

    def count(self, *shapes: Shape) -> int:
        return sum(self.counts[shape] for shape in shapes)

    def example(self, *shapes: Shape) -> str:
        """A value of the first of these shapes that the column has."""
        return next(self._examples[shape] for shape in shapes if shape in self._examples)

    @property
    def filled(self) -> int:
        return self.counts.total() - self.counts[Shape.BLANK]

    def mostly(self, shapes: Collection[Shape]) -> bool:
        return 2 * self.count(*shapes) >= max(1, self.filled)

    def fits(self, pattern: str) -> str:
        """SQL: does the whole value fit the pattern?"""
        return f"regexp_full_match({self.value}, {literal(pattern)})"

    def first(self, condition: str) -> str | None:
        """A value that meets the SQL condition, if any does."""
        found = self.load.run(f"SELECT {self.value} FROM {LOADED} WHERE {condition} LIMIT 1")
        return found[0][0] if found else None

    def become(self, kind: str, expression: str) -> None:
        self.load.run(f"ALTER TABLE {LOADED} ALTER {quote(self.name)} TYPE {kind} USING {expression}")

    def rewrite(self, shapes: Sequence[Shape], standard: str) -> None:
        if self.count(*shapes):
            self.rewrite_where(matches(self.value, shapes), standard)

    def rewrite_where(self, condition: str, standard: str) -> None:
        """Replaces the values that meet the condition. One for which `standard` is NULL stays as it is."""
        self.become(TEXT, f"coalesce(CASE WHEN {condition} THEN {standard} END, {quote(self.name)})")
        self.respelled = True
        self._count_shapes()

    def ask(self, example: str, cause: str, remedy: str, **likely: Answer) -> None:
        """Asks about a value with two readings. With no likelier one, the column is offered as text."""
        self.load.ask(
            f"{self.load.label}: column {self.name!r} holds {example!r}, {cause}. Give {remedy}, "
            f"or keep the column as written with {option('text_columns', self.name)}.",
            **(likely or {"text_columns": (self.name,)}),
        )
